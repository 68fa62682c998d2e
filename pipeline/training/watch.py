"""Shows the workers' news as it comes: on the terminal, and as curves for TensorBoard."""

import tempfile
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from pipeline import progress
from pipeline.storage import Location
from pipeline.training.recipe import Recipe


class Watch:
    def __init__(self, recipe: Recipe, curves: Location) -> None:
        self._recipe, self._curves = recipe, curves
        self._start: dict[str, Any] | None = None
        self._points = 0

    def show(self, news: dict[str, Any]) -> None:
        if news.get("start", self._start) != self._start:
            self._announce(news["start"])
        history = news.get("history", [])
        if len(history) > self._points:
            self._points = len(history)
            self._curves.write_bytes(_events(history))
        if not news.get("seconds"):
            progress.update("starting the workers")
            return
        recipe = self._recipe
        epochs = news["step"] / recipe.steps_per_epoch
        most = "at most " * (recipe.patience < recipe.epochs)
        text = f"epoch {epochs:.2f} of {most}{recipe.epochs}"
        text += f", {epochs * recipe.rows / news['seconds']:,.0f} rows/s"
        if history and history[-1]["valid_auc"]:
            text += f", validation AUC {history[-1]['valid_auc']:.4f}"
        progress.update(text)

    def _announce(self, start: dict[str, Any]) -> None:
        for name in start["damaged"]:
            progress.note(f"Checkpoint {name} is damaged, so an earlier one is used.")
        if self._start or start["step"]:
            cause = "The workers were restarted. " * bool(self._start)
            workers = progress.counted(start["workers"], "worker")
            progress.note(f"{cause}Training goes on from step {start['step']:,} with {workers}.")
        self._start = start


def _events(history: list[dict[str, Any]]) -> bytes:
    """The whole event file: object storage cannot append."""
    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for point in history:
                for name in ("loss", "valid_logloss", "valid_auc"):
                    if point[name] is not None:
                        writer.add_scalar(name, point[name], point["step"], point["at"])
        return next(Path(folder).iterdir()).read_bytes()
