"""Progress and messages on stderr: bars on a terminal, and else a timestamped line now and then."""

import codecs
import collections
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from shardwriter.events import Event, Message, Progress
from shardwriter.terminal import printable, printable_lines, write_to_stderr
from shardwriter.units import format_duration, format_size

LINE_SECONDS = 30.0
_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What TensorFlow, absl and Beam's imports log whatever the builder does.
_NOISE = re.compile(
    r"[IWE]\d{4} [\d:. ]+\S+:\d+\]|[\d-]+ [\d:.]+: [IWE] |To enable the following instructions|"
    r"WARNING: All log messages before|(INFO|WARNING):(absl|tensorflow|apache_beam\S*|root:No module named)|.*apitools"
)
_WARNING = re.compile(r"warning: (.*)", re.IGNORECASE)
_MAX_WARNINGS_KEPT = 1000


@dataclass
class _Activity:
    first: Progress
    latest: Progress
    began: float = field(default_factory=time.monotonic)
    bar: Any = None

    def describe(self, memory: int) -> str:
        latest, seconds = self.latest, max(time.monotonic() - self.began, 1e-3)
        parts = [f"{latest.examples:,} examples"] if latest.examples else []
        parts.append(format_size(latest.bytes))
        if latest.examples > self.first.examples:
            parts.append(f"{(latest.examples - self.first.examples) / seconds:,.0f}/s")
        if latest.bytes > self.first.bytes:
            parts.append(f"{format_size((latest.bytes - self.first.bytes) / seconds)}/s")
        parts.append(f"memory {format_size(memory)}")
        gain = (latest.fraction or 0) - (self.first.fraction or 0)
        if latest.finished:
            parts.append(f"done in {format_duration(seconds)}")
        elif latest.fraction and gain > 0:
            parts.append(f"{latest.fraction:.0%}, {format_duration(seconds * (1 - latest.fraction) / gain)} left")
        return ", ".join(parts)


class Display:
    def __init__(self, *, quiet: bool, verbose: bool) -> None:
        self._quiet = quiet
        self._verbose = verbose
        self._has_bars = not quiet and sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()
        self._activities: dict[str, _Activity] = {}
        self._last_line = time.monotonic()
        self._memory = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished_line = ""
        self._unshown: collections.deque[str] = collections.deque(maxlen=30)
        self.warnings: list[str] = []
        self._last_warning = ""
        self.peak_memory = 0

    def show(self, event: Event) -> None:
        if isinstance(event, Message) and event.text not in self.warnings:
            if event.warning:
                self._warn(event.text)
            else:
                self.say(event.text)
        elif isinstance(event, Progress) and not self._quiet:
            activity = self._activities.setdefault(event.label, _Activity(event, event))
            activity.latest = event
            if event.finished:
                self._end(event.label)
                self.say(f"{event.label}: {activity.describe(self._memory)}")
            elif self._has_bars:
                self._draw(activity)

    def tick(self, memory: int) -> None:
        self._memory, self.peak_memory = memory, max(self.peak_memory, memory)
        if not self._has_bars and time.monotonic() - self._last_line > LINE_SECONDS:
            self._last_line = time.monotonic()
            lines = [f"{label}: {activity.describe(memory)}" for label, activity in self._activities.items()]
            self.say("\n".join(lines) or f"working: memory {format_size(memory)}")

    def relay(self, data: bytes) -> None:
        """Take what the builder and its libraries have printed."""
        *lines, rest = (self._unfinished_line + self._decoder.decode(data)).split("\n")
        self._unfinished_line = rest[-_LONGEST_LINE:]
        for line in lines:
            line = _COLOUR.sub("", line.rstrip("\r").rpartition("\r")[2])  # Of a bar, only its last state.
            if (warning := _WARNING.match(line)) and not _NOISE.match(line):
                self._warn(warning[1])
            elif self._quiet or (_NOISE.match(line) and not self._verbose):
                self._unshown.append(line)
            elif line.strip() and not (
                self._last_warning and line.endswith(self._last_warning)
            ):  # as its logger put it
                self.say(line)

    def unshown_output(self) -> str:
        return "\n".join(self._unshown)

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def _warn(self, text: str) -> None:
        self._last_warning = text
        if len(self.warnings) < _MAX_WARNINGS_KEPT:
            self.warnings.append(text)
        self._print(f"Warning: {text}")

    def _print(self, text: str) -> None:
        for activity in self._activities.values():
            if activity.bar:
                activity.bar.clear()
        stamp = "" if self._has_bars else time.strftime("%Y-%m-%d %H:%M:%S ")
        write_to_stderr(stamp + printable_lines(text) + "\n")

    def close(self) -> None:
        self.relay(b"\n")
        for label in list(self._activities):
            self._end(label)

    def _draw(self, activity: _Activity) -> None:
        if activity.bar is None:
            from tqdm import tqdm

            # tqdm's monitor is a thread, and its default lock would start a helper process on macOS.
            bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
            activity.bar = bar_class(total=1, file=sys.stderr, leave=False, dynamic_ncols=True, bar_format="{desc}")
        fraction = activity.latest.fraction
        activity.bar.bar_format = "{desc}" if fraction is None else "|{bar:12}| {desc}"
        activity.bar.n = min(fraction or 0, 1)
        activity.bar.set_description_str(f"{printable(activity.latest.label)}: {activity.describe(self._memory)}")

    def _end(self, label: str) -> None:
        bar = self._activities.pop(label).bar
        if bar:
            bar.close()
