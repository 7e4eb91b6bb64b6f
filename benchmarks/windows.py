"""Windows for each CPU second, against the usual tf.data pipeline: `python benchmarks/windows.py FOLDER`.

FOLDER is an RLDS dataset, such as the episodes workload's.
"""

import os

os.environ.setdefault("NO_GCE_CHECK", "true")

import sys
import time

import tensorflow as tf
import tensorflow_datasets as tfds

import shardwriter

BATCH = 64


def windows_by_tf_data(folder, windows, shuffle):
    """Gather each episode's windows, flatten, shuffle, and then decode. Gives the steps alone, by flat names."""
    builder = tfds.builder_from_directory(folder)
    leaves = dict(_leaves(builder.info.features["steps"].feature))
    offsets = {name.removeprefix("steps/"): tf.constant(list(each)) for name, each in windows.items()}
    images = [name for name, leaf in leaves.items() if isinstance(leaf, tfds.features.Image)]

    def gather(episode):
        steps = {name: _at(episode["steps"], name) for name in leaves}
        count = tf.shape(next(iter(steps.values())))[0]
        rows = {name: tf.clip_by_value(tf.range(count)[:, None] + each, 0, count - 1) for name, each in offsets.items()}
        return tf.data.Dataset.from_tensor_slices(steps | {name: tf.gather(steps[name], rows[name]) for name in rows})

    def decode(step):
        for name in images:
            one = leaves[name].decode_example
            step[name] = (
                tf.stack(list(map(one, tf.unstack(step[name], len(offsets[name])))))
                if name in offsets
                else one(step[name])
            )
        return step

    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    undecoded = {"steps": tfds.decode.SkipDecoding()}
    dataset = builder.as_dataset(split="train", decoders=undecoded, read_config=config).flat_map(gather)
    return (dataset.shuffle(shuffle) if shuffle else dataset).map(decode, tf.data.AUTOTUNE)


def _leaves(feature, path=""):
    if not isinstance(feature, tfds.features.FeaturesDict):
        return [(path, feature)]
    return [leaf for name, child in feature.items() for leaf in _leaves(child, f"{path}/{name}".lstrip("/"))]


def _at(nested, path):
    for name in path.split("/"):
        nested = nested[name]
    return nested


def rate(batches):
    started = time.process_time()
    return sum(BATCH for _ in batches) / (time.process_time() - started)


def main(folder):
    leaves = _leaves(tfds.builder_from_directory(folder).info.features["steps"].feature)
    frames = {f"steps/{name}": [-1, 0] for name, leaf in leaves if isinstance(leaf, tfds.features.Image)}
    windows = frames | {"steps/action": range(8)}
    ours = rate(shardwriter.stream(folder, windows=windows, batch_size=BATCH).batches())
    theirs = rate(windows_by_tf_data(folder, windows, 10_000).batch(BATCH, drop_remainder=True))
    print(f"Windows for each CPU second: shardwriter {ours:,.0f}, tf.data {theirs:,.0f}, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1])
