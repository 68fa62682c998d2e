"""The evaluate stage: the exported model's metrics on the held-out splits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.inference.evaluate import evaluate
from pipeline.inference.scorer import Scorer
from pipeline.progress import counted
from pipeline.stages.profile import Profiled


def evaluate_model(
    run: RunFolder, logs: Profiled, model: ModelFiles, splits: Sequence[str] = ("valid", "test")
) -> dict[str, Any]:
    def compute() -> dict[str, Any]:
        parts = {name: logs.slices(name) for name in splits}
        roles = replace(logs.roles, integers=logs.profile.integers)  # as the model reads them
        return evaluate(Scorer.of(model), roles.reader, parts, roles.data.group)

    def outcome(metrics: dict[str, Any]) -> str:
        return counted(sum(one["rows"] for one in metrics.values()), "row")

    return run.once("evaluate", compute, outcome)
