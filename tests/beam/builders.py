"""Beam builders for the tests that go through the engine. Each keeps a log in the folder above its manual dir."""

import os
import signal
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
import tensorflow_datasets as tfds


class Log:
    """Outside the input, so that writing to it does not count as a change."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, value, name):
        with (self.folder / f"{name}.log").open("a") as file:
            file.write(f"{os.getpid()}\n")
        return value

    def pids(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text().split() if path.exists() else []

    def arm(self, name):
        (self.folder / f"{name}.armed").touch()

    def is_armed(self, name):
        return (self.folder / f"{name}.armed").exists()

    def disarm(self, name):
        (self.folder / f"{name}.armed").unlink()

    def kill_build_once(self, name):
        """From a worker, whose parent is the build process."""
        if self.is_armed(name):
            self.disarm(name)
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)


def example(number, text=""):
    return number, {"number": number, "text": text}


class BeamBase(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "The test makes them."

    def _info(self):
        features = tfds.features.FeaturesDict({"number": np.int64, "text": tfds.features.Text()})
        return tfds.core.DatasetInfo(builder=self, features=features, **self.more_info())

    def more_info(self):
        return {}

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(Path(dl_manager.manual_dir))}

    def _generate_examples(self, raw):
        return self.graph(raw, Log(raw.parent))


class BeamMixed(BeamBase):
    """A returned transform beside a plain split, with counters."""

    def _split_generators(self, dl_manager):
        return {"plain": map(example, range(5)), "train": self._generate_examples()}

    def _generate_examples(self):
        def describe(number):
            beam.metrics.Metrics.counter("numbers", "odd" if number % 2 else "even").inc()
            return example(number, f"{self.name} {number}")

        return beam.Create(range(41)) | beam.Map(describe)


class BeamLegacy(tfds.core.BeamBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    _info, more_info = BeamBase._info, BeamBase.more_info

    def _split_generators(self, dl_manager):
        sizes = {tfds.Split.TRAIN: 30, tfds.Split.TEST: 4}
        return [tfds.core.SplitGenerator(name, {"size": size}) for name, size in sizes.items()]

    def _build_pcollection(self, pipeline, size):
        return pipeline | beam.Create(range(size)) | beam.Reshuffle() | beam.Map(example)


class BeamStages(BeamBase):
    """Two splits over one collection, with a stage of every kind. Each can be made to kill the build."""

    def more_info(self):
        return {"metadata": tfds.core.BeamMetadataDict()}

    def _split_generators(self, dl_manager, pipeline):
        log = Log(Path(dl_manager.manual_dir).parent)

        def step(name):
            def run(number):
                if number == 290:
                    log.kill_build_once(name)
                beam.metrics.Metrics.counter("steps", name).inc()
                return log.note(number, name)

            return name >> beam.Map(run)

        numbers = pipeline | beam.Create(range(300)) | step("shared")
        largest = numbers | step("side") | beam.CombineGlobally(max)
        self.info.metadata["largest"] = largest
        train = (
            numbers
            | step("grouping")
            | beam.Map(lambda number: (number % 100 + 200, number))
            | beam.GroupByKey()
            | beam.Map(describe_group, beam.pvalue.AsSingleton(largest))
        )
        return {"train": train, "test": numbers | step("last") | beam.Map(example)}


def describe_group(group, largest):
    return example(group[0], f"{sorted(group[1])} of {largest}")


class BeamLargeSideInput(BeamBase):
    """Its second split can be made to kill the build."""

    def _split_generators(self, dl_manager):
        log = Log(Path(dl_manager.manual_dir).parent)
        table = "Keys" >> beam.Create(range(3)) | beam.Map(lambda key: (key, bytes(6 << 20)))

        def look_up(number, table):
            return example(log.note(number, "train"), str(len(table[number])))

        def last(number):
            log.kill_build_once("test")
            return example(number)

        train = beam.ptransform_fn(
            lambda start: start | beam.Create(range(3)) | beam.Map(look_up, beam.pvalue.AsDict(start | table))
        )
        return {"train": train(), "test": beam.Create([0]) | beam.Map(last)}


class BeamGroupOrder(BeamBase):
    """Its bytes show the order of every group and, since it is not shuffled, of the groups too."""

    def more_info(self):
        return {"disable_shuffling": True}

    def graph(self, raw, log):
        return (
            beam.Create(range(3))
            | beam.FlatMap(lambda part: range(part * 4000, part * 4000 + 4000))
            | beam.Map(lambda number: (number % 50, (number, bytes(2000))))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, group: (str(key), example(key, str([number for number, _ in group]))[1]))
        )


class BeamFewInputs(BeamBase):
    def graph(self, raw, log):
        def slow(number):
            time.sleep(0.01)
            return example(log.note(number, "slow"))

        return beam.Create([100]) | beam.FlatMap(range) | beam.Map(slow)


class _Logged(beam.DoFn):
    def __init__(self, log):
        self._log = log

    def setup(self):
        if self._log.is_armed("setup"):
            raise RuntimeError("no model")

    def process(self, line):
        beam.metrics.Metrics.counter("lines", "read").inc()
        yield int(self._log.note(line, "read"))

    def teardown(self):
        self._log.note(None, "teardown")


class BeamLines(BeamBase):
    def graph(self, raw, log):
        read = beam.io.ReadFromText(f"{raw}/*.txt", validate=False)
        return read | "Parse" >> beam.ParDo(_Logged(log)) | beam.Reshuffle() | "Invert" >> beam.Map(invert)


def invert(number):
    return example(number, str(1 / (number - 13)))


class BeamWindows(BeamBase):
    def graph(self, raw, log):
        numbers = beam.Create(range(5)) | beam.Map(log.note, "ran")
        return numbers | "Hourly" >> beam.WindowInto(beam.window.FixedWindows(3600)) | beam.Map(example)


class BeamOwnWriter(BeamMixed):
    def _download_and_prepare(self, dl_manager, download_config):
        raise AssertionError("It must not run.")


class BeamModel(BeamBase):
    """TensorFlow runs in __init__, so no worker may be a fork."""

    def __init__(self, **arguments):
        import tensorflow as tf

        super().__init__(**arguments)
        self._weights = tf.range(5) * 2

    def graph(self, raw, log):
        return (
            beam.Create([20])
            | beam.FlatMap(range)
            | beam.Map(lambda number: (number % 5, int(self._weights[number % 5] * number)))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, group: example(key, str(sum(group))))
        )


class MultiThreadedDatasetBuilder(BeamBase, skip_registration=True):
    """The parts of the robotics projects' base class that matter to us."""

    N_WORKERS, MAX_PATHS_IN_MEMORY, PARSE_FCN = 2, 10, None

    def _split_generators(self, dl_manager):
        return {split: type(self).PARSE_FCN(paths=paths) for split, paths in self._split_paths().items()}

    def _download_and_prepare(self, dl_manager, download_config):
        raise AssertionError("It needs an older TFDS.")


def parse_episodes(paths):
    for path in paths:
        yield None if path == "7" else example(int(path), f"one of {'several' if len(paths) > 1 else 'one'}")


class RobotEpisodes(MultiThreadedDatasetBuilder):
    PARSE_FCN = parse_episodes

    def _split_paths(self):
        return {"train": list(map(str, range(400))), "val": list(map(str, range(129)))}


class RobotEpisodesAsPlain(BeamBase):
    _split_paths = RobotEpisodes._split_paths

    def _split_generators(self, dl_manager):
        return {split: filter(None, parse_episodes(paths)) for split, paths in self._split_paths().items()}


class RobotEpisodesWithFault(RobotEpisodes):
    def _split_paths(self):
        return {"train": ["torn" if number == 102 else str(number) for number in range(400)]}
