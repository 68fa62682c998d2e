"""torch-rechub's DCN, DCNv2 and DeepFM, under its own trainer. It has no multi-domain model."""

from argparse import Namespace

import torch
from command import Fitted, run
from encoding import PADDING, Log
from neural import ADAM, CROSS_LAYERS, EMBEDDING_DIM, LAYERS, PATIENCE, Batches, prepare_torch
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DCN, DCNv2, DeepFM
from torch_rechub.trainers import CTRTrainer

MLP = {"dims": LAYERS, "dropout": 0.2, "activation": "relu"}
MODELS = {
    "DCN": lambda sparse, dense: DCN(sparse + dense, CROSS_LAYERS, MLP),
    "DCNv2": lambda sparse, dense: DCNv2(sparse + dense, CROSS_LAYERS, MLP),
    "DeepFM": lambda sparse, dense: DeepFM(sparse + dense, sparse, MLP),
}
# The decay is added to a batch's mean gradient, so a fixed prior shrinks with the log.
WEIGHT_PRIOR = 100.0


def pack(inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> tuple:
    return inputs, labels


def fit(log: Log, options: Namespace) -> Fitted:
    prepare_torch(options.seed)
    sparse = [SparseFeature(name, size, EMBEDDING_DIM) for name, size in log.ids.items()]
    for name, size in log.lists.items():
        sparse.append(SequenceFeature(name, size, EMBEDDING_DIM, "mean", padding_idx=PADDING))
    model = MODELS[options.model](sparse, [DenseFeature(name) for name in log.numeric])
    adam = ADAM | {"weight_decay": WEIGHT_PRIOR / len(log.train)}
    trainer = CTRTrainer(model, optimizer_params=adam, earlystop_patience=PATIENCE)
    batches, valid = Batches(log.train, pack, options.batch_size), Batches(log.valid, pack)
    # The steps of `trainer.fit`, which keeps the last epoch and not the best when epochs run out.
    stopper, epochs = trainer.early_stopper, 0
    while epochs < options.epochs:
        trainer.train_one_epoch(batches)
        epochs += 1
        if stopper.stop_training(trainer.evaluate(model, valid), model.state_dict()):
            break
    model.load_state_dict(stopper.best_weights)
    return Fitted(
        lambda split: trainer.predict(model, Batches(split, pack)), stopper.best_auc, epochs
    )


if __name__ == "__main__":
    run("torch-rechub", list(MODELS), fit)
