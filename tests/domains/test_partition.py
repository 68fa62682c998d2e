import json
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from pipeline.data.convert.canonical import canonical
from pipeline.domains.axes import quantile_axis
from pipeline.domains.partition import Partition


@pytest.fixture(scope="module", params=["none", "column", "mmc", "transfer", "random"])
def partition(request, demo, found):
    made = {
        "none": Partition.single,
        "column": lambda: demo.discover(column="site").partition,
        "mmc": lambda: demo.discover(metric="mmc", count=5).partition,
        "transfer": lambda: found.partition,
        "random": lambda: Partition.random(4, demo.features, seed=1),
    }[request.param]()
    assert made.method == request.param
    return made


def test_every_domain_gets_rows_from_only_the_columns_named(partition, demo):
    columns = partition.columns
    needed = [f"id:{name}" for name in columns.ids + columns.bags]
    needed += [f"number:{name}" for name in columns.numbers]
    domains = partition.assign(demo.sample.select([*needed, "label"]))
    assert domains.dtype == np.int32
    assert set(domains) == set(range(partition.count))


def test_a_saved_partition_assigns_exactly_as_before(partition, demo):
    from_json = Partition.from_json(json.loads(json.dumps(partition.to_json(), allow_nan=False)))
    for copy in (from_json, pickle.loads(pickle.dumps(partition))):
        assert copy == partition
        assert np.array_equal(copy.assign(demo.sample), partition.assign(demo.sample))


def test_a_rows_domain_does_not_depend_on_its_batch(partition, demo):
    alone = [partition.assign(demo.sample.slice(row, 1))[0] for row in range(0, 60_000, 400)]
    assert alone == partition.assign(demo.sample)[::400].tolist()
    assert len(partition.assign(demo.sample[:0])) == 0


def test_unseen_values_and_nulls_get_a_domain(partition):
    odd = {name: ["never seen", None, "s00"] for name in partition.columns.ids}
    odd |= {name: [np.inf, None, -1e300] for name in partition.columns.numbers}
    odd |= {name: [["new"], None, []] for name in partition.columns.lists}
    rows = canonical(pa.table(odd), partition.columns) if odd else pa.table({"any": [1, 2, 3]})
    domains = partition.assign(rows)
    assert len(domains) == 3
    assert set(domains) <= set(range(partition.count))


def test_relabelling_renumbers_domains_and_may_leave_ids_empty(partition, demo):
    mapping = np.arange(partition.count)[::-1] + 2
    moved = partition.relabel(mapping, partition.count + 3)
    assert moved.count == partition.count + 3
    assert np.array_equal(moved.assign(demo.sample), mapping[partition.assign(demo.sample)])
    with pytest.raises(ValueError, match="outside"):
        partition.relabel(mapping, 2)


def test_rounded_edges_still_separate_the_values_of_a_discrete_column():
    values = np.array([-3.5, 0.25, 0.5, 1995, 1996, 1e12 + 0.5])
    axis = quantile_axis("x", np.tile(values, 50), bins=64)
    assert axis.levels(np.append(values, np.nan)).tolist() == list(range(7))


def test_assigning_imports_no_heavy_library():
    heavy = "{'scipy', 'sklearn', 'torch', 'ray'}"
    code = f"import sys, pipeline.domains.partition; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
