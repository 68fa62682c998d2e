"""Floors to measure against. Each runs in a process of its own, as commands do."""

import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.services import sheltered_home
from pipeline.runtime.allocator import keep_freed_memory
from pipeline.runtime.private_ray import PRIVATE_ENVIRONMENT, private_ray, private_trainer


def ray() -> None:
    """Ray starts in its usual way, and an empty Ray Train job reads one batch."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(PRIVATE_ENVIRONMENT, HOME=str(sheltered_home(Path(folder))))
        import ray

        ray.init("local", include_dashboard=False, _temp_dir=folder)
        _empty_job(folder)
        ray.shutdown()


def forked() -> None:
    """The same job on mdctr's own private Ray, which starts sooner."""
    with private_ray(os.cpu_count()) as folder:
        _empty_job(folder, is_private=True)


def _empty_job(folder: str, is_private: bool = False) -> None:
    import ray.data
    from ray.train import RunConfig, get_dataset_shard
    from ray.train.torch import TorchTrainer

    from pipeline.training.ray_train import NoProcessGroupConfig

    (private_trainer() if is_private else TorchTrainer)(
        lambda: next(iter(get_dataset_shard("train").iter_batches())),
        datasets={"train": ray.data.range(1_000)},
        torch_config=NoProcessGroupConfig(),
        run_config=RunConfig(storage_path=folder),
    ).fit()


def steps(job_file: str, model_folder: str) -> None:
    """The run's own training step on all cores, with its batches already in memory."""
    import numpy as np
    import torch
    import torch.distributed as dist

    from pipeline.artifacts.model import ModelFiles
    from pipeline.config.loader import load_job
    from pipeline.data.inputs import open_inputs
    from pipeline.data.io.reading import read
    from pipeline.runtime.threads import tune_threads
    from pipeline.storage import Location
    from pipeline.training.data.order import padded
    from pipeline.training.data.preprocess import Preprocessor
    from pipeline.training.hyperparameters import Hyperparameters
    from pipeline.training.step import TrainStep

    model, inputs = ModelFiles.open(Location.of(model_folder)), open_inputs(load_job(job_file))
    hyperparameters, reader = Hyperparameters(**model.lineage["recipe"]), inputs.roles.reader
    preprocessor, size = (
        Preprocessor(reader, model.encoder(), model.partition, 1.0),
        hyperparameters.batch_size,
    )
    batches = []
    for chunk in inputs.logs["train"].chunks[:16]:
        rows = preprocessor.examples(read(chunk, reader.columns))
        for start in range(0, len(rows) - size, size):
            batch = rows[start : start + size]
            batches.append(padded([batch[np.argsort(batch.array("domain"))]], size))
    keep_freed_memory()
    tune_threads(os.cpu_count(), size)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    train_step = TrainStep(model.spec, hyperparameters, torch.device("cpu"))
    tensors = list(map(train_step.sharded.batch, batches))
    train_step.sharded.batch = lambda batch: batch
    sum(train_step.train(tensors[:30]))
    started = time.perf_counter()
    sum(train_step.train(tensors * 2))
    print(
        json.dumps({"rows_per_second": 2 * len(tensors) * size / (time.perf_counter() - started)})
    )


if __name__ == "__main__":
    {"ray": ray, "forked": forked, "steps": steps}[sys.argv[1]](*sys.argv[2:])
