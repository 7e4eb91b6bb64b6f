"""A reader and a saved position stay with their own build when the dataset is rebuilt."""

import importlib.util
import shutil

import pytest

import shardwriter
from tests.read.standins import ids, record, write_standin

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork", "ignore:.*set_vital")
needs_torchdata = pytest.mark.skipif(not importlib.util.find_spec("torchdata"), reason="torchdata is not installed")


@pytest.fixture
def folder(tmp_path):
    return write_standin(tmp_path / "1.0.0", (16, 8))


def rebuild(folder):
    """As `--keep` leaves it. The new build has other ids, and more of them."""
    kept = folder.with_name("1.0.0.kept") / shardwriter.open(folder).build
    kept.parent.mkdir(exist_ok=True)
    folder.rename(kept)
    write_standin(folder, (40,), make=lambda n: record(100 + n))
    return kept


def test_a_build_is_opened_by_its_id_for_as_long_as_it_is_kept(folder):
    kept = rebuild(folder)
    old, new = shardwriter.open(folder, build=kept.name), shardwriter.open(folder)
    assert (old.build, old.path, ids(old)) == (kept.name, folder, list(range(24)))
    assert sorted(ids(shardwriter.stream(folder, build=kept.name))) == list(range(24))
    assert ids(shardwriter.open(folder, build=new.build)) == list(range(100, 140))
    shutil.rmtree(kept)
    with pytest.raises(shardwriter.BuildGoneError, match="--keep"):
        shardwriter.stream(folder, build=kept.name)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_position_resumes_on_the_build_that_it_names(folder, mixed):
    def new(**options):
        rows = shardwriter.stream(folder, **options)
        return shardwriter.mix([rows, shardwriter.stream(folder, limit=3)]) if mixed else rows

    first = new()
    whole, position, kept = ids(first), first.position(batches_taken=5), rebuild(folder)
    resumed = new()
    resumed.restore(position)
    assert (resumed.build, len(resumed), ids(resumed)) == (first.build, len(whole) - 5, whole[5:])
    with pytest.raises(shardwriter.UsageError, match="on another build"):
        new(build=shardwriter.open(folder).build).restore(position)
    shutil.rmtree(kept)
    with pytest.raises(shardwriter.BuildGoneError, match="--keep"):
        new().restore(position)


def test_a_position_of_the_first_release_restores(folder):
    rows = shardwriter.stream(folder)
    whole = ids(rows)
    rows.restore(
        {
            "version": 1,
            "epoch": 0,
            "start": 5,
            "dataset": "c3bf8de94e4b8fc0",
            "offset": 0,
            "examples": 24,
            "seed": 0,
            "shuffle": True,
            "shuffle_window": None,
        }
    )
    assert ids(rows) == whole[5:]


@needs_torchdata
@pytest.mark.parametrize("ours", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_loaders_workers_follow_a_loaded_state_to_its_build_and_stay_there(folder, ours):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def new():
        rows = shardwriter.stream(folder, batch_size=4)
        if ours:
            return rows, shardwriter.loader(rows, 2, persistent_workers=True)
        return rows, StatefulDataLoader(rows, 4, num_workers=2)

    def read(batches):
        return [number for batch in batches for number in batch["id"].tolist()]

    _, loader = new()
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), read(batches)
    rebuild(folder)
    rows, loader = new()
    assert min(read(loader)) == 100  # Persistent workers have now opened the new build.
    rows.set_epoch(0)
    loader.load_state_dict(state)
    assert read(loader) == rest
    rows.set_epoch(1)
    assert sorted(read(loader)) == list(range(24))
