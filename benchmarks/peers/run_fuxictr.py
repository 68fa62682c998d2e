"""FuxiCTR's DNN and DCNv2, under its own training loop.

Its wheel holds the layers and the loop but not these two models, so they are assembled here.
"""

import tempfile
from argparse import Namespace

import torch
from command import Fitted, run
from encoding import PADDING, Log
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import CrossNetV2, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from neural import ADAM, CROSS_LAYERS, EMBEDDING_DIM, LAYERS, PATIENCE, Batches, prepare_torch

LABEL = "label"
DROPOUT = 0.1
# The penalty is added to a batch's mean loss, so a fixed prior on the weights shrinks with the log.
EMBEDDING_PRIOR = 1_000.0


class Network(BaseModel):
    def __init__(self, features: FeatureMap, model: str, rows: int, folder: str) -> None:
        super().__init__(
            features,
            model_id=model,
            model_root=folder,
            metrics=["AUC"],
            verbose=0,
            early_stop_patience=PATIENCE,
            embedding_regularizer=EMBEDDING_PRIOR / rows,
        )
        width = features.sum_emb_out_dim()
        self.embedding = FeatureEmbedding(features, EMBEDDING_DIM)
        self.branches = torch.nn.ModuleList(
            [MLP_Block(width, LAYERS, dropout_rates=DROPOUT, batch_norm=True)]
        )
        if model == "DCNv2":
            self.branches.append(CrossNetV2(width, CROSS_LAYERS))
        self.head = torch.nn.Linear(LAYERS[-1] + width * (model == "DCNv2"), 1)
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
    for name in log.numeric:
        features.features[name] = {"type": "numeric"}
    return features


def pack(inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> dict[str, torch.Tensor]:
    return inputs | {LABEL: labels}


def fit(log: Log, options: Namespace) -> Fitted:
    prepare_torch(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        model = Network(feature_map(log, folder), options.model, len(log.train), folder)
        batches = Batches(log.train, pack, options.batch_size)
        model.fit(batches, options.epochs, validation_data=Batches(log.valid, pack))
    return Fitted(
        lambda split: model.predict(Batches(split, pack)),
        model._best_metric,
        model._epoch_index + 1,
    )


if __name__ == "__main__":
    run("FuxiCTR", ["DNN", "DCNv2"], fit)
