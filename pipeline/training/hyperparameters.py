"""The training settings with every `auto` worked out from the size of the log."""

import math
from dataclasses import dataclass, replace
from typing import Any

from pipeline.config.job import Train

ROWS_TO_LEARN_FROM = 5_000_000  # a smaller log is repeated, up to MOST_EPOCHS times
MOST_EPOCHS = 30
PATIENT_STEPS = 250  # at least this many without a better validation loss end a run


@dataclass(frozen=True)
class Hyperparameters:
    rows: int
    batch_size: int
    epochs: int
    patience: int  # epochs without a better validation loss that end the run
    learning_rate: float
    sharded_learning_rate: float
    embedding_decay: float
    feature_decay: float  # the L2 penalty on the weights of numbers and counts
    tower_decay: float
    precision: str
    seed: int
    click_rate: float
    is_warm: bool = False

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.rows // self.batch_size)

    def average_rate(self, step: int) -> float:
        """How far the running average of the weights moves towards them at a step."""
        horizon = self.steps_per_epoch * (0.1 if self.epochs == 1 else 1.0)
        return 1 / max(1.0, min(horizon, math.inf if self.is_warm else step / 4))

    def progress(self, step: int) -> float:
        """0 to 1, for the tower's schedules. They end early, since the run may too."""
        return 1.0 if self.is_warm else min(1.0, step / self.steps_per_epoch / min(self.epochs, 2))


def cold_hyperparameters(settings: Train, rows: int, clicks: int) -> Hyperparameters:
    wanted = min(rows ** (2 / 3) / 2.4, 6 * math.sqrt(rows))
    batch_size = min(max(2 ** int(math.log2(wanted)), 16), 65_536)
    batch_size = batch_size if settings.batch_size == "auto" else settings.batch_size
    epochs = max(1, min(MOST_EPOCHS, round((ROWS_TO_LEARN_FROM / rows) ** 1.25)))
    patience = math.ceil(PATIENT_STEPS * batch_size / rows)
    rate = min(0.0015 * math.sqrt(batch_size / 1024), 0.004)
    table_rate = 0.1 if epochs == 1 else 0.05
    if settings.sharded_learning_rate != "auto":
        table_rate = settings.sharded_learning_rate
    # A rare label's gradients are mostly noise, and could not hold a weight up against much decay.
    balance = 4 * clicks / rows * (1 - clicks / rows)
    prior = max(balance, 0.5) * 60_000_000 / rows
    decay = min(max(prior, 40 * balance), balance * rows / 50) / rows
    return Hyperparameters(
        rows=rows,
        batch_size=batch_size,
        epochs=epochs if settings.epochs == "auto" else settings.epochs,
        patience=patience if settings.epochs == "auto" else settings.epochs,
        learning_rate=rate if settings.learning_rate == "auto" else settings.learning_rate,
        sharded_learning_rate=table_rate,
        embedding_decay=decay if settings.embedding_decay == "auto" else settings.embedding_decay,
        feature_decay=min(max(20_000_000 / rows, 10), 200) / rows,
        tower_decay=min(max(balance * 300_000 / rows, 0.01), 1.0),
        precision=settings.precision,
        seed=settings.seed,
        click_rate=clicks / rows,
    )


def warm_hyperparameters(
    cold: Hyperparameters, settings: Train, first: dict[str, Any]
) -> Hyperparameters:
    """One pass over the new rows. What the job leaves open stays as it was at `first`."""
    names: tuple[str, ...] = "batch_size", "learning_rate", "sharded_learning_rate"
    names += "embedding_decay", "feature_decay", "tower_decay"
    kept = {name: first[name] for name in names if getattr(settings, name, "auto") == "auto"}
    return replace(cold, epochs=1, patience=1, is_warm=True, **kept)
