"""Real TorchRec learners in processes joined by gloo. Run as a script by test_step.py."""

import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from torch import nn

from pipeline.config import job
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.domains.partition import Partition
from pipeline.features.kinds import features_of
from pipeline.models.spec import ModelSpec, TaskSpec, tables_of
from pipeline.storage import Location
from pipeline.towers import TOWERS as CATALOG
from pipeline.towers import Tower
from pipeline.towers.catalog import TowerSpec
from pipeline.training import placement, tables
from pipeline.training.checkpoint import store
from pipeline.training.checkpoint.export import export
from pipeline.training.checkpoint.restore import restore, snapshot, warm_start
from pipeline.training.data.order import padded
from pipeline.training.hyperparameters import cold_hyperparameters
from pipeline.training.spec import WarmStart
from pipeline.training.step import TrainStep
from tests.encoders import fit_encoder

BATCH, STEPS = 50, 8
ROWS = BATCH * (STEPS - 1) + 1  # so that in the last step only one worker has a row
INPUTS = Columns(ids=("site", "user", "a.b@c", "ad"), lists=("tags", "seen"), numbers=("price",))
IDS = {"site": 4, "user": 300, "a.b@c": 6, "ad": 100, "tags": 9, "seen": 120}
SHARED = {"seen": "ad", "tags": "site"}  # the first table is sharded, and the second replicated
FEATURES = [replace(one, table=SHARED.get(one.name, one.table)) for one in features_of(INPUTS)]
TOWERS = {
    "star": {"moments": "domain"},
    "adasparse": {"tower": "adasparse"},
    "unsharded": {"rank": "one", "replicate_rows": 1_000},
}


def raw_rows():
    random = np.random.default_rng(0)
    columns = {name: random.integers(IDS[name], size=ROWS) for name in INPUTS.ids}
    for name in INPUTS.lists:
        columns[name] = [random.integers(IDS[name], size=n) for n in random.integers(4, size=ROWS)]
    return pa.table(columns | {"price": random.random(ROWS), "click": random.random(ROWS) < 0.3})


PARTITION = Partition.random(3, Columns(ids=("site",)), 0)
TRAINED_DOMAIN = int(PARTITION.assign(canonical(raw_rows(), INPUTS))[0])
ENCODER = fit_encoder(FEATURES, canonical(raw_rows(), INPUTS))
TRAINED_SLOT = int(ENCODER.encode(canonical(raw_rows(), INPUTS)).array("id")[0, 1])


class Stock(Tower):
    def __init__(self, width, domains, layers):
        super().__init__(width, domains, layers)
        # A bias before BatchNorm has no gradient but rounding errors, which Adam would follow.
        hidden = nn.Linear(self.width, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU()
        self.layers = nn.Sequential(*hidden, nn.Linear(8, 1))

    def logits(self, x, rows):
        return self.layers(x)


class Case:
    def __init__(self, tower, grow=0, precision="fp32", shard_bytes=4_000, **model):
        placement.SHARD_BYTES = shard_bytes  # cuts `user` by columns, and leaves `ad` whole
        tables.SWEPT_ROWS = 3  # every third step
        CATALOG["stock"] = TowerSpec("Stock", "__main__:Stock")
        settings = job.ModelSettings(layers=(16, 8), embedding_dim=8, replicate_rows=20)
        settings = settings.model_copy(update=TOWERS.get(tower, {"tower": tower}) | model)
        self.encoder = ENCODER
        self.partition = PARTITION
        rows = canonical(raw_rows(), INPUTS | Columns(label="click"))
        self.rows = self.encoder.encode(rows).adding(
            domain=self.partition.assign(rows),
            labels=rows["label"].to_numpy()[:, None],
            weight=np.linspace(0.5, 1.5, ROWS, dtype=np.float32),
        )
        sizes = {name: rows + grow for name, rows in ENCODER.vocabularies.rows.items()}
        specs = tables_of(FEATURES, sizes, 8)
        hyperparameters = cold_hyperparameters(
            job.Train(batch_size=BATCH, precision=precision, embedding_decay=0.01), ROWS, ROWS // 3
        )
        self.spec = ModelSpec(
            ENCODER.features, specs, (TaskSpec("click"),), 3 + bool(grow), settings
        )
        self.train_step = TrainStep(
            self.spec, replace(hyperparameters, learning_rate=1e-3), torch.device("cpu")
        )

    def batches(self, first, last, workers=None):
        rank, workers = (0, 1) if workers else (dist.get_rank(), dist.get_world_size())
        for step in range(first, last):
            mine = np.arange(step * BATCH, min((step + 1) * BATCH, ROWS))[rank::workers]
            yield padded([self.rows[mine]], -(-BATCH // workers))

    def train(self, first, last):
        self.train_step.step = first
        list(self.train_step.train(self.batches(first, last)))

    def logits(self):
        batches = list(self.batches(0, STEPS, workers=1))
        return self.train_step.score(batches).numpy()[
            np.concatenate([b.array("real") for b in batches]), 0
        ]

    def save(self, folder):
        place = dist.get_rank(), dist.get_world_size()
        store.write_checkpoint(folder, *place, snapshot(self.train_step), {}).result()
        dist.barrier()


def work(folder, workers):
    results = {}
    for tower in TOWERS:
        case, here = Case(tower), folder / f"{tower}-{workers}"
        case.train(0, STEPS // 2)
        case.save(here / "half")
        case.train(STEPS // 2, STEPS)
        case.save(here / "end")
        shards = [(v.name, v.column) for v in case.train_step.views() if v.is_shard]
        results[tower] = {"logits": case.logits(), "shards": shards, "resumed": {}}
        if dist.get_rank() == 0:
            saved = store.open_checkpoint(here / "end").saved()
            settings = case.spec.settings.model_copy(update=case.train_step.network.tower.settled())
            settled = replace(case.spec, settings=settings)
            export(saved, case.encoder, case.partition, settled, here / "model", 1.0, {})
        for earlier in range(1, 4):
            if half := store.open_checkpoint(folder / f"{tower}-{earlier}" / "half"):
                resumed = Case(tower)
                restore(resumed.train_step, half.saved())
                resumed.train(STEPS // 2, STEPS)
                results[tower]["resumed"][earlier] = resumed.logits()
    for rows in (0, 1_000):
        case = Case("star", shard_bytes=1 << 20, replicate_rows=rows)
        case.train(0, STEPS)
        results["placement", rows] = case.logits()
    for precision in ("fp32", "bf16"):
        case, resumed = (Case("stock", precision=precision) for _ in range(2))
        case.train(0, STEPS)
        case.save(folder / f"stock-{precision}-{workers}")
        saved = store.open_checkpoint(folder / f"stock-{precision}-{workers}").saved()
        restore(resumed.train_step, saved)
        results["stock", precision] = case.logits(), resumed.logits()
    if workers == 1:
        for name, start in {
            "warm": ({}, []),
            "reset": ({"table.user": [TRAINED_SLOT], "table.site": [3]}, [TRAINED_DOMAIN]),
        }.items():
            case = Case("star", grow=2)
            warm_start(case.train_step, WarmStart(folder / "star-2" / "model", *start))
            state = {(v.name, v.column): v.tensor.numpy() for v in case.train_step.views()}
            results[name] = {"logits": case.logits(), "state": state}
    return results


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.set_num_threads(1)
    for workers in (2, 1, 3):  # each also resumes from those before it
        for rank in range(workers):
            if not os.fork():
                meeting = f"file://{folder}/meeting-{workers}"
                dist.init_process_group("gloo", meeting, rank=rank, world_size=workers)
                results = work(Location.of(folder), workers)
                (folder / f"{workers}-{rank}.pickle").write_bytes(pickle.dumps(results))
                dist.barrier()
                os._exit(0)
        assert not any(os.wait()[1] for _ in range(workers))
