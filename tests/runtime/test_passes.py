"""Passes on the shared Ray cluster."""

import time

import numpy as np
import pytest

from pipeline.runtime import passes

pytestmark = pytest.mark.usefixtures("cluster")


def test_results_keep_their_order_over_many_rounds(monkeypatch):
    monkeypatch.setattr(passes, "ROUND_TASKS", 1)
    found = list(
        passes.map_tasks(lambda n: (n, np.arange(n, dtype=np.int8), np.ones(n)), range(11))
    )
    assert [(n, a.sum(), b.sum()) for n, a, b in found] == [
        (n, sum(range(n)), n) for n in range(11)
    ]


def test_a_parcel_is_read_in_place_only_when_asked():
    ((ref,),) = passes.map_to_refs(lambda n: [(np.ones(3, np.int8), np.arange(n))], [100_000], 1)
    first, second = (passes.unpack(ref, in_place=True)[1] for _ in range(2))
    assert np.shares_memory(first, second)
    assert first.flags.aligned
    assert not np.shares_memory(first, passes.unpack(ref)[1])
    np.testing.assert_array_equal(first, np.arange(100_000))


def test_tasks_run_side_by_side_from_the_start(tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(list(tmp_path.iterdir()))

    assert list(passes.map_tasks(meet, "abc")) == [3, 3, 3]
