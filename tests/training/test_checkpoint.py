import numpy as np
import pytest

from pipeline import UserError
from pipeline.storage import Location
from pipeline.training.checkpoint import store


@pytest.fixture
def root(tmp_path):
    return Location.of(tmp_path)


def write(root, step, best=None, ranks=(0, 1)):
    name = store.checkpoint_name(step, "0" * 8)
    state = {"step": step, "best": best and store.checkpoint_name(best, "0" * 8)}
    for rank in ranks:
        tensors = {f"weights.table_0@0@{rank}": np.full((9, 1), step, np.float32)}
        store.write_checkpoint(root / name, rank, 2, tensors, state).result()
    return root / name


def steps(root):
    return [one.state["step"] for one in store.complete_checkpoints(root)]


def test_a_checkpoint_counts_only_once_every_worker_has_written(root):
    write(root, 1), write(root, 2, ranks=[0]), write(root, 3, ranks=[1])
    assert steps(root) == [1]


@pytest.mark.parametrize("file", ["worker-0.json", "worker-1.json", "worker-1.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-9], lambda b: b"", lambda b: b.replace(b": 2", b": 1")[:-1] + b"}", None],
)
def test_any_damage_is_noticed(root, file, damage):
    folder = write(root, 2)
    assert store.open_checkpoint(folder).is_intact()
    file = folder / file
    file.write_bytes(damage(file.read_bytes())) if damage else file.remove()
    found = store.open_checkpoint(folder)
    assert found is None or not found.is_intact()


def test_pruning_keeps_the_newest_the_best_uploads_under_way_and_strangers(root):
    for step in (1, 2, 3, 5, 6):
        write(root, step, best=2)
    write(root, 4, ranks=[0]), write(root, 7, ranks=[0])
    (root / "notes.txt").write_bytes(b"mine")
    store.prune(root, keep=2)
    assert steps(root) == [6, 5, 2]
    assert len(root.children()) == 5


def test_a_later_format_is_refused(root):
    receipt = write(root, 1) / "worker-0.json"
    receipt.write_json(receipt.read_json() | {"format": store.FORMAT + 1})
    with pytest.raises(UserError, match="Upgrade mdctr"):
        steps(root)
