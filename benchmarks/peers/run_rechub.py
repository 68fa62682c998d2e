"""torch-rechub's DCN, DCNv2 and DeepFM, under its own trainer. It has no multi-domain model."""

from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch  # noqa: F401 (before scikit-learn, whose bound threads would leave it one core)
from command import Fitted, run
from encoding import PADDING, Log, Split
from neural import (
    ADAM,
    CROSS_LAYERS,
    EMBEDDING_DIM,
    LABEL,
    LAYERS,
    PATIENCE,
    SCORING_ROWS,
    Batches,
    arrays,
    prepare_torch,
    write_parquet,
)
from torch.utils.data import DataLoader
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.data.dataset import ParquetIterableDataset
from torch_rechub.models.ranking import DCN, DCNv2, DeepFM
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import TorchDataset

MODELS = {
    "DCN": lambda sparse, dense, mlp: DCN(sparse + dense, CROSS_LAYERS, mlp),
    "DCNv2": lambda sparse, dense, mlp: DCNv2(sparse + dense, CROSS_LAYERS, mlp),
    "DeepFM": lambda sparse, dense, mlp: DeepFM(sparse + dense, sparse, mlp),
}
# The decay is added to a batch's mean gradient, so a fixed prior shrinks with the log.
DEFAULTS = {"dropout": 0.2, "prior": 100.0}


def pack(columns: dict[str, Any]) -> tuple:
    return columns, columns.pop(LABEL)


def rows_loader(split: Split, size: int, shuffle: bool, folder: str) -> Iterable:
    """What its `DataGenerator` makes for each split."""
    return DataLoader(TorchDataset(*pack(arrays(split))), size, shuffle=shuffle)


def parquet_loader(split: Split, size: int, shuffle: bool, folder: str) -> Iterable:
    """It keeps the file's order, and reads lists only where a row group is one batch."""
    file = write_parquet(split, folder, shuffle=shuffle, group=size)
    batches = ParquetIterableDataset([file], batch_size=size)
    return DataLoader(batches, batch_size=None, collate_fn=pack)


LOADERS = {
    "memory": lambda split, size, shuffle, folder: Batches(split, size, shuffle, pack),
    "rows": rows_loader,
    "parquet": parquet_loader,
}


def fit(log: Log, options: Namespace) -> Fitted:
    prepare_torch(options.seed)
    sparse = [SparseFeature(name, size, EMBEDDING_DIM) for name, size in log.ids.items()]
    for name, size in log.lists.items():
        sparse.append(SequenceFeature(name, size, EMBEDDING_DIM, "mean", padding_idx=PADDING))
    settings = DEFAULTS | options.settings
    mlp = {"dims": LAYERS, "dropout": settings["dropout"], "activation": "relu"}
    model = MODELS[options.model](sparse, [DenseFeature(name) for name in log.numeric], mlp)
    adam = ADAM | {"weight_decay": settings["prior"] / len(log.train)}
    trainer = CTRTrainer(
        model, optimizer_params=adam, earlystop_patience=PATIENCE, device=options.device
    )
    load = partial(LOADERS[options.loader], size=SCORING_ROWS, shuffle=False, folder=options.folder)
    batches, valid = load(log.train, size=options.batch_size, shuffle=True), load(log.valid)
    # The steps of `trainer.fit`, which keeps the last epoch and not the best when epochs run out.
    stopper, epochs = trainer.early_stopper, 0
    while epochs < options.epochs:
        trainer.train_one_epoch(batches)
        epochs += 1
        if stopper.stop_training(trainer.evaluate(model, valid), model.state_dict()):
            break
    model.load_state_dict(stopper.best_weights)
    return Fitted(lambda split: trainer.predict(model, load(split)), stopper.best_auc, epochs)


if __name__ == "__main__":
    run("torch-rechub", list(MODELS), fit, list(LOADERS))
