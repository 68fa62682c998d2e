from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pipeline import UserError
from pipeline.artifacts.registry import Entry, Registry
from pipeline.artifacts.run import model_root
from pipeline.commands.history import list_runs, publish, rollback
from pipeline.data.columns import Columns
from pipeline.domains.partition import Partition
from pipeline.retraining.plan import match_domains
from pipeline.retraining.retention import retire_old_runs
from tests.stored import night


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def ads(request, job, tmp_path):
    if request.param == "s3":
        return job(f"output={request.getfixturevalue('s3').bucket}/{tmp_path.name}")
    return job(f"output={tmp_path}")


def test_overlapping_writers_each_get_a_number_and_see_all_before_it(ads):
    registry = Registry(model_root(ads))

    def append(number):
        return registry.append(
            lambda history: Entry("publish", str(number), details={"saw": len(history)})
        )

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(append, range(6)))
    entries = registry.entries()
    assert [(entry.number, entry.details["saw"]) for entry in entries] == [
        (n + 1, n) for n in range(6)
    ]
    assert sorted(entry.run for entry in entries) == list("012345")


def test_rollback_walks_back_and_an_operator_can_publish_a_rejected_model(ads):
    first, second, rejected, third = (night(ads, *one) for one in [(1,), (2,), (3, "reject"), (4,)])
    assert list_runs(ads)["live"] == third
    assert [rollback(ads)["live"], rollback(ads)["live"]] == [second, first]
    with pytest.raises(UserError, match="no earlier model"):
        rollback(ads)
    assert publish(ads, rejected)["live"] == rejected
    assert rollback(ads)["live"] == first
    with pytest.raises(UserError, match="no finished run"):
        publish(ads, "../elsewhere")


def test_a_missing_or_old_model_is_too_old(ads):
    assert list_runs(ads, 24)["too_old"]
    night(ads, 1)
    assert [list_runs(ads, hours)["too_old"] for hours in (None, 24, 0)] == [False, False, True]


def test_retention_spares_the_live_model_its_target_and_what_is_not_ours(ads):
    registry = Registry(model_root(ads))
    abandoned, oldest, target, live = (
        night(ads, 1, None),
        night(ads, 2),
        night(ads, 3),
        night(ads, 4),
    )
    rejected = [night(ads, day, "reject") for day in (5, 6, 7)]
    under_way = night(ads, 8, None)
    for name in (f"{oldest}/model/notes.txt", "mine/metrics.json"):
        (registry.root / "runs" / name).write_bytes(b"mine")
    retire_old_runs(registry, keep=2)
    left = {folder.name: folder.files() for folder in (registry.root / "runs").children()}
    assert {name for name, files in left.items() if len(files) == 7} == {
        target,
        live,
        *rejected[1:],
        under_way,
    }
    assert (left[oldest], left["mine"], left.get(abandoned, [])) == (
        ["model/notes.txt"],
        ["metrics.json"],
        [],
    )


def test_new_domains_take_the_ids_of_the_old_ones_they_share_rows_with():
    old = np.repeat([0, 1, 2, 2], [40, 30, 20, 10])
    new = np.repeat([3, 0, 2, 1], [40, 30, 20, 10])  # the same, with domain 2 split in two
    matched = match_domains(Partition.random(4, Columns(), 0), new, 3, old)
    assert (matched.domains.tolist(), matched.count) == ([1, 3, 2, 0], 4)
