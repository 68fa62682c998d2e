"""FuxiCTR's DNN and DCNv2, under its own training loop.

Its wheel holds the layers and the loop but not these two models, so they are assembled here.
"""

import os
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from uuid import uuid4

import numpy as np
import torch
from command import Fitted, run
from encoding import PADDING, Log, Split
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import CrossNetV2, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from neural import (
    ADAM,
    CORES,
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

# The penalty is added to a batch's mean loss, so a fixed prior on the weights shrinks with the log.
DEFAULTS = {"dropout": 0.1, "prior": 1_000.0}


class Network(BaseModel):
    def __init__(self, features: FeatureMap, rows: int, options: Namespace) -> None:
        model, settings = options.model, DEFAULTS | options.settings
        super().__init__(
            features,
            model_id=model,
            model_root=options.folder,
            gpu=0 if options.device == "cuda" else -1,
            metrics=["AUC"],
            verbose=0,
            early_stop_patience=PATIENCE,
            embedding_regularizer=settings["prior"] / rows,
        )
        width = features.sum_emb_out_dim()
        self.embedding = FeatureEmbedding(features, EMBEDDING_DIM)
        self.branches = torch.nn.ModuleList(
            [MLP_Block(width, LAYERS, dropout_rates=settings["dropout"], batch_norm=True)]
        )
        if model == "DCNv2":
            self.branches.append(CrossNetV2(width, CROSS_LAYERS))
        self.head = torch.nn.Linear(LAYERS[-1] + width * (model == "DCNv2"), 1)
        self.model_to_device()
        self.compile("adam", "binary_crossentropy", ADAM["lr"])
        self.optimizer = torch.optim.Adam(self.parameters(), **ADAM)  # `compile` cannot fuse it
        self.reset_parameters()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        embedded = self.embedding(self.get_inputs(batch), flatten_emb=True)
        joined = torch.cat([branch(embedded) for branch in self.branches], dim=1)
        return {"y_pred": self.output_activation(self.head(joined))}


def feature_map(log: Log, folder: str) -> FeatureMap:
    features = FeatureMap("", folder)
    features.labels, features.default_emb_dim = [LABEL], EMBEDDING_DIM
    for kind, sizes in (("categorical", log.ids), ("sequence", log.lists)):
        for name, size in sizes.items():
            features.features[name] = {"type": kind, "vocab_size": size, "padding_idx": PADDING}
    for name in log.lists:
        features.features[name]["feature_encoder"] = "layers.MaskedAveragePooling()"
        features.features[name]["max_len"] = log.train.columns[name].shape[1]
    for name in log.numeric:
        features.features[name] = {"type": "numeric"}
    features.set_column_index()
    return features


def npz_loader(split: Split, size: int, shuffle: bool, features: FeatureMap) -> Iterable:
    from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader

    file = f"{features.data_dir}/{uuid4()}.npz"
    np.savez(file, **arrays(split))
    return NpzDataLoader(features, file, size, shuffle=shuffle, num_workers=0)


def parquet_loader(split: Split, size: int, shuffle: bool, features: FeatureMap) -> Iterable:
    """On Ray Data. Ray is started here, so that its processes are not bound to one core."""
    import ray
    from fuxictr.pytorch.dataloaders.parquet_dataloader import ParquetDataLoader

    if not ray.is_initialized():
        bound = os.sched_getaffinity(0)
        os.sched_setaffinity(0, CORES)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        ray.init("local", include_dashboard=False, log_to_driver=False)
        os.sched_setaffinity(0, bound)
        ray.data.DataContext.get_current().execution_options.preserve_order = True  # for scores
    file = write_parquet(split, features.data_dir)
    return ParquetDataLoader(features, file, batch_size=size, shuffle=shuffle)


LOADERS = {
    "memory": lambda split, size, shuffle, features: Batches(split, size, shuffle),
    "npz": npz_loader,
    "parquet": parquet_loader,
}


def fit(log: Log, options: Namespace) -> Fitted:
    prepare_torch(options.seed)
    features = feature_map(log, options.folder)
    load = partial(LOADERS[options.loader], size=SCORING_ROWS, shuffle=False, features=features)
    model = Network(features, len(log.train), options)
    model.fit(
        load(log.train, size=options.batch_size, shuffle=True), options.epochs, load(log.valid)
    )
    return Fitted(
        lambda split: model.predict(load(split)), model._best_metric, model._epoch_index + 1
    )


if __name__ == "__main__":
    run("FuxiCTR", ["DNN", "DCNv2"], fit, list(LOADERS))
