"""Shows the workers' status on the terminal as it comes."""

from typing import Any

from pipeline import progress
from pipeline.training.hyperparameters import Hyperparameters


class ProgressReporter:
    def __init__(self, hyperparameters: Hyperparameters) -> None:
        self._hyperparameters = hyperparameters
        self._start: dict[str, Any] | None = None

    def show(self, status: dict[str, Any]) -> None:
        if status.get("start", self._start) != self._start:
            self._announce(status["start"])
        history = status.get("history", [])
        if not status.get("seconds"):
            progress.update("starting the workers")
            return
        hyperparameters = self._hyperparameters
        epochs = status["step"] / hyperparameters.steps_per_epoch
        most = "≤" * (hyperparameters.patience < hyperparameters.epochs)
        text = f"epoch {epochs:.2f} of {most}{hyperparameters.epochs}"
        text += f", {epochs * hyperparameters.rows / status['seconds']:,.0f} rows/s"
        if history and history[-1]["valid_auc"]:
            text += f", valid AUC {history[-1]['valid_auc']:.4f}"
        progress.update(text)

    def _announce(self, start: dict[str, Any]) -> None:
        for name in start["damaged"]:
            progress.note(f"Checkpoint {name} is damaged, so an earlier one is used.")
        if self._start or start["step"]:
            cause = "The workers were restarted. " * bool(self._start)
            workers = progress.counted(start["workers"], "worker")
            progress.note(f"{cause}Training goes on from step {start['step']:,} with {workers}.")
        self._start = start
