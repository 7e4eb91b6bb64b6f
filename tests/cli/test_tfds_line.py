"""TFDS's own parser is the judge of what a `tfds build` line means."""

import dataclasses
import re
from pathlib import Path

import click
import pytest
from tensorflow_datasets.core.download import DownloadConfig
from tensorflow_datasets.scripts.cli import build, cli_utils

from shardwriter.cli.prepare import command
from shardwriter.errors import UsageError
from shardwriter.preparation.tfds_settings import parse_prepare_options

pytestmark = pytest.mark.quick

PAGE = (Path(__file__).parents[2] / "docs/reference/tfds-build.md").read_text()
ROWS = re.findall(r"^\| (`.*?) \| (works|ignored|refused) \|", PAGE, re.MULTILINE)
TABLE = {name: verdict for names, verdict in ROWS for name in re.findall(r"`(.*?)`", names)}
FLAGS = {name: verdict for name, verdict in TABLE.items() if name.startswith("-")}


@pytest.fixture(scope="module")
def actions():
    parser = cli_utils.ArgumentParser(allow_abbrev=False)
    parser.add_arguments(build.Args, dest="args")
    parser.parse_args(["mnist"])  # This adds the dataclass's flags.
    return {flag: action for action in parser._actions for flag in action.option_strings}


def ours(*line):
    return command.make_context("prepare", list(line)).params


def test_the_table_has_the_flags_of_tfds_and_no_others(actions):
    # Any module that another test has imported may have added flags to absl's registry.
    from absl import flags

    def is_of_tfds(flag):
        module = flags.FLAGS.find_module_defining_flag(flag.lstrip("-")) or "absl.app"
        return module in ("absl.app", "absl.logging") or module.startswith("tensorflow_datasets.core")

    stock = {flag for flag in actions if "--" + flag.removeprefix("--no") not in actions.keys() - {flag}}
    assert set(FLAGS) == set(filter(is_of_tfds, stock))
    assert TABLE.keys() - FLAGS.keys() == {field.name for field in dataclasses.fields(DownloadConfig)}


@pytest.mark.parametrize(("flag", "verdict"), FLAGS.items())
def test_each_flag_does_what_the_table_says(actions, flag, verdict, capsys):
    is_switch = actions[flag].nargs == 0 or "--no" + flag[2:] in actions
    line = ["mnist", flag, *([] if is_switch else ["parquet" if flag == "--file_format" else "2"])]
    if verdict == "refused":
        with pytest.raises(click.UsageError, match="makes no sense here"):
            ours(*line)
    elif "help" in flag or flag == "-h":
        with pytest.raises(click.exceptions.Exit):
            ours(*line)
    else:
        assert (ours(*line) == ours("mnist")) == (verdict == "ignored")
        assert ("is ignored" in capsys.readouterr().err) == (verdict == "ignored")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "a_b --datasets c d --overwrite",
        "--dataset=a --overwrite=false --fail_if_exists true",
        "a --nooverwrite --download_only=true --skip_if_published False",
        "a --max_examples_per_split",
        "a --max_examples_per_split -c x_y",
        "--max_examples_per_split 0 a --num_processes 3",
        "a -c=x -i m,n --nonondeterministic_order",
        "a -cx --module_import m --nopdb",
        "a --builder_config_id -1 --num_shards=4 --beam_pipeline_options=a_b=c,d=false",
    ],
)
def test_a_line_means_what_it_means_to_tfds(line):
    stock, found = cli_utils.make_flags_parser(build.Args, "")(["build", *line.split()]), ours(*line.split())
    assert list(found["datasets"]) == stock.positional_datasets + stock.datasets
    found["imports"] = ",".join(found["imports"] or ()) or None
    for group in (stock.debug, stock.generation, stock.publishing, stock.automation):
        expected = {name: value for name, value in vars(group).items() if name in found}
        assert {name: found[name] for name in expected} == expected


def test_settings_in_tfds_style_become_options():
    options = parse_prepare_options(
        {
            "download_config": '{"download_mode": "reuse_cache_if_exists", "num_shards": 3, "try_download_gcs": false}',
            "beam_pipeline_options": "runner=DataflowRunner,direct_num_workers=5,token=secret",
            "max_examples_per_split": 0,
        }
    )
    assert (options.overwrite, options.num_shards, options.workers, options.download_only) == (True, 3, 5, True)
    assert options.download_config.ignored == ("try_download_gcs", "runner=DataflowRunner", "token")
    options = parse_prepare_options({"download_config": DownloadConfig(ignore_duplicates=True, verify_ssl=False)})
    assert options.ignore_duplicates
    assert (options.download_config.verify_ssl, options.download_config.ignored) == (False, ())


@pytest.mark.parametrize(
    "config", ["{", "[1]", '{"shards": 2}', '{"verify_ssl": "false"}', '{"download_mode": "x"}', '{"num_shards": -1}']
)
def test_a_wrong_download_config_is_refused(config):
    with pytest.raises(UsageError):
        parse_prepare_options({"download_config": config})
