from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from pipeline.config.job import Domains
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.data.synthetic import DESIGNS, generate
from pipeline.domains.discover import discover


@dataclass(frozen=True)
class Planted:
    """A synthetic log as discovery receives it."""

    sample: pa.Table
    truth: np.ndarray
    features = Columns(("ad_id", "ad_category", "user_segment"), ("tags",), (), ("position",))
    metadata = Columns(ids=("site", "device", "country"), numbers=("price",))

    def discover(self, **settings):
        return discover(self.sample, self.features, self.metadata, Domains(**settings), seed=0)


@cache
def _planted(name, rows=60_000, part=0, **changes):
    # A high click rate gives a small log the evidence of a large one.
    log = generate(replace(DESIGNS[name], **{"click_rate": 0.2} | changes), rows, part=part)
    read = replace(
        Planted.features,
        ids=Planted.features.ids + Planted.metadata.ids,
        numbers=("position", "price"),
        names=Planted.metadata.ids,
        label="click",
    )
    sample = canonical(log, read).append_column("sample_weight", [np.ones(rows)])
    return Planted(sample, log["true_domain"].to_numpy())


@pytest.fixture(scope="session")
def planted():
    return _planted


@pytest.fixture(scope="session")
def demo():
    return _planted("demo")


@pytest.fixture(scope="session")
def found(demo):
    return demo.discover()
