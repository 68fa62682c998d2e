"""The compare stage of a run: its model against the live one, on the run's test rows."""

from typing import Any

from pipeline import progress
from pipeline.artifacts.leases import leased
from pipeline.artifacts.lineage import has_seen
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.data.inputs import Inputs
from pipeline.publishing.against import judge_against
from pipeline.publishing.gate import paired_change
from pipeline.stages.split import split_logs
from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile


def compare_with_live(run: RunFolder, inputs: Inputs, live_run: Location) -> dict[str, Any]:
    """The paired change, on rows that the live model has not trained on if there are any."""
    parts, roles = split_logs(run, inputs)["test"], inputs.roles
    log = inputs.logs.get("test", inputs.logs["train"])

    def compare() -> dict[str, Any]:
        live = ModelFiles.at(live_run / "model")
        if (label := live.lineage["signature"]["data"]["label"]) != roles.data.label:
            return paired_change(live_run.name, [], 0) | {"note": f'It predicts "{label}".'}
        unseen = [part for part in parts if not has_seen(live.lineage, part, roles)]
        verdict = judge_against(
            live, ModelFiles.at(run / "model"), log, unseen or parts, roles.reader
        )
        note = "" if unseen else "It may have trained on these rows, which flatters it."
        note = note if verdict["checks"] else verdict["reasons"][0]
        return paired_change(live_run.name, verdict["checks"], verdict["rows"]) | {"note": note}

    with progress.stage("compare") as stage, leased(live_run):
        try:
            change = compare()
        except DamagedFile as damage:
            change = paired_change(live_run.name, [], 0) | {"note": damage.cause}
        stage.outcome = f"with the live model, on {progress.counted(change['rows'], 'test row')}"
    return change
