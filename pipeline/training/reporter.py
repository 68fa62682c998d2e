"""Shows the workers' news on the terminal as it comes."""

from typing import Any

from pipeline import progress
from pipeline.training.hyperparameters import Recipe


class Watch:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._start: dict[str, Any] | None = None

    def show(self, news: dict[str, Any]) -> None:
        if news.get("start", self._start) != self._start:
            self._announce(news["start"])
        history = news.get("history", [])
        if not news.get("seconds"):
            progress.update("starting the workers")
            return
        recipe = self._recipe
        epochs = news["step"] / recipe.steps_per_epoch
        most = "≤" * (recipe.patience < recipe.epochs)
        text = f"epoch {epochs:.2f} of {most}{recipe.epochs}"
        text += f", {epochs * recipe.rows / news['seconds']:,.0f} rows/s"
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
