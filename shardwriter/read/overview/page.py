"""The page that `inspect --html` writes: one file, with no script and nothing to fetch.

It is built as a tree of elements, so a dataset's text can only ever be text.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

import numpy as np

from shardwriter.read.overview.summary import FeatureSummary, Inspection
from shardwriter.read.overview.thumbnails import Box, Picture
from shardwriter.read.statistics.fields import FieldStatistics
from shardwriter.read.statistics.numbers import NumberSummary
from shardwriter.terminal import printable
from shardwriter.units import format_size

Card = tuple[dict[str, str], list[Picture]]

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_LABELS = 2000
_SIZE_BINS = 12
_MAX_DIMENSIONS = 64


def render_page(
    found: Inspection, cards: Sequence[Card], record_sizes: Sequence[int], fields: Mapping[str, FieldStatistics]
) -> str:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text()
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", found.name),
        style,
    )
    splits = [(each.name, each.examples, each.shards, format_size(each.bytes)) for each in found.splits]
    features = [(each.name, each.type, f"{each.share:.1%}", _bar(each.share)) for each in found.features]
    labels = [_label_counts(each) for each in found.features if each.label_counts]
    overview = [_section("Splits", _table(("split", "examples", "shards", "size"), splits, text_columns=1))]
    if features:
        overview.append(_section("Features", _table(("feature", "type", "bytes", ""), features, text_columns=2)))
    body = _tag("body", *_heading(found), _tag("div", *overview, css="columns"))
    if record_sizes:
        body.append(_tag("p", f"Shares, sizes and counts are of {found.basis}.", css="note"))
        body.append(_tag("div", _section("Record sizes", _histogram(record_sizes)), *labels, css="columns counts"))
    for path, field in fields.items():
        kinds = {"": field.values, ", lengths": field.lengths, ", sequence lengths": field.sequence_lengths}
        body.extend(_section(path + title, _spread(each)) for title, each in kinds.items() if each)
    if cards:
        body.append(_section(f"First examples of {found.split}", _grid(cards)))
    return "<!doctype html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", method="html") + "\n"


def _tag(name: str, *content: Element | str, css: str = "", **attributes: str) -> Element:
    element = Element(
        name, {key: printable(value) for key, value in attributes.items()} | ({"class": css} if css else {})
    )
    element.text = "\n".join(printable(each) for each in content if isinstance(each, str))
    element.extend(each for each in content if isinstance(each, Element))
    return element


def _section(title: str, *content: Element) -> Element:
    return _tag("section", _tag("h2", title), *content)


def _heading(found: Inspection) -> Iterable[Element]:
    yield _tag("h1", found.name)
    yield _tag("p", f"{found.path} ({found.file_format}, written by {found.written_by or 'TFDS'})", css="note")
    if found.partial:
        yield _tag("p", f"This dataset is partial: {found.partial}.", css="warning")
    if found.skipped:
        yield _tag("p", f"{found.skipped:,} bad examples or inputs were skipped when it was built.", css="warning")
    yield _tag("p", *found.description.strip().splitlines(), css="description")


def _bar(fraction: float) -> Element:
    return _tag("div", css="bar", style=f"width:{fraction:.1%}") if fraction else _tag("div")


def _table(titles: Sequence[str], rows: Iterable[Sequence[Element | str | int]], text_columns: int) -> Element:
    def cell(name: str, column: int, value: Element | str | int) -> Element:
        css = "track" if isinstance(value, Element) else "number" if column >= text_columns else ""
        return _tag(name, f"{value:,}" if isinstance(value, int) else value, css=css)

    lines = [("th", titles), *(("td", row) for row in rows)]
    table = _tag("table", *(_tag("tr", *(cell(name, *each) for each in enumerate(row))) for name, row in lines))
    return _tag("div", table, css="scroll")


def _counts(title: str, counts: Sequence[tuple[str, int]]) -> Element:
    most = max(count for _, count in counts)
    return _table((title, "count", ""), [(name, count, _bar(count / most)) for name, count in counts], text_columns=1)


def _label_counts(feature: FeatureSummary) -> Element:
    counts = list(feature.label_counts.items())
    section = _section(feature.name, _counts("label", counts[:_MAX_LABELS]))
    if rest := [count for _, count in counts[_MAX_LABELS:]]:
        section.append(_tag("p", f"{len(rest):,} more labels occur, {sum(rest):,} times in all.", css="note"))
    return section


def _spread(summary: NumberSummary) -> Element:
    """A row for each dimension, with a line from its 1% to its 99% quantile, and a box around its middle half."""
    rows: list[list[Element | str]] = []
    for name, (least, *marks, most), mean, std in summary.by_dimension()[:_MAX_DIMENSIONS]:
        share = [(mark - least) / ((most - least) or 1) for mark in marks]
        spans = {"whisker": (0, -1), "quartiles": (2, 4), "median": (3, 3)}
        parts = [
            _tag("div", css=css, style=f"left:{share[a]:.1%};width:{share[b] - share[a]:.1%}")
            for css, (a, b) in spans.items()
        ]
        rows.append([name, *(f"{each:.6g}" for each in (least, mean, std, most)), _tag("div", *parts, css="spread")])
    return _table(("", "min", "mean", "deviation", "max", ""), rows, text_columns=1)


def _histogram(sizes: Sequence[int]) -> Element:
    least, most = min(sizes), max(sizes)
    space = np.geomspace if most > 20 * least > 0 else np.linspace
    edges = np.unique(np.rint(space(least, most + 1, _SIZE_BINS + 1)))
    counts = np.histogram(sizes, edges)[0].tolist()
    names = [format_size(edge) for edge in edges[:-1]]
    if len(set(names)) < len(names):
        names = [f"{edge:,.0f} B" for edge in edges[:-1]]
    return _counts("from", list(zip(names, counts, strict=True)))


def _grid(cards: Sequence[Card]) -> Element:
    widths = [pictures[0].width for _, pictures in cards if pictures]
    few_fields = len(cards[0][0]) <= 3
    width = "22rem" if not (widths and few_fields) else "11rem" if max(widths) <= 96 else "17rem"
    articles = []
    for texts, pictures in cards:
        figures = _tag("div", *(_figure(each, captioned=len(pictures) > 1) for each in pictures), css="pictures")
        pairs = (element for name, text in texts.items() for element in (_tag("dt", name), _tag("dd", text)))
        articles.append(_tag("article", figures, _tag("dl", *pairs)))
    return _tag("div", *articles, css="grid", style=f"--card:{width}")


def _figure(picture: Picture, captioned: bool) -> Element:
    image = _tag("img", css="tiny" if picture.width <= 96 else "", src=picture.data_url, alt=picture.field)
    frame = _tag("div", image, *map(_box, picture.boxes), css="frame")
    return _tag("figure", frame, *([_tag("figcaption", picture.field)] if captioned else []))


def _box(box: Box) -> Element:
    hue = zlib.crc32(box.label.encode()) % 360
    place = f"left:{box.left:.1%};top:{box.top:.1%};width:{box.right - box.left:.1%};height:{box.bottom - box.top:.1%}"
    label = [_tag("span", box.label)] if box.label else []
    return _tag("div", *label, css="box", style=f"{place};--hue:hsl({hue} 90% 65%)", title=box.label)
