"""A new model against the live one, on the same held-out rows."""

from collections.abc import Sequence
from typing import Any

from pipeline.artifacts.model import ModelFiles
from pipeline.data.io.scan import Log
from pipeline.data.splits import Reader, Slice
from pipeline.inference.scorer import Scorer
from pipeline.publishing import gate
from pipeline.publishing.sampling import can_score, scored_samples


def judge_against(
    live: ModelFiles, new: ModelFiles, log: Log, parts: Sequence[Slice], reader: Reader
) -> dict[str, Any]:
    """The gate's verdict on `parts` of the `log`."""
    if not can_score(live, log):
        reason = "A column's type has changed, so the live model cannot be compared with."
        return gate.verdict(0, [], [reason])
    models = {"new": new, "live": live}
    samples = scored_samples({"all": parts}, reader, models, gate.GATE_ROWS, ["label", "weight"])
    rows = samples["all"]
    logits = (rows[f"logit:{name}"].to_numpy() for name in models)
    scored = gate.Scored(*Scorer.of(new).outcomes(rows), *logits)
    return gate.judge(scored, rows["domain:new"].to_numpy())
