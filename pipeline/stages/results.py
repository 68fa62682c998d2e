"""What a finished run leaves for people: `metrics.json` and the report."""

from typing import Any

from pipeline import __version__, progress
from pipeline.artifacts.run import FORMAT, METRICS, REPORT, RunFolder
from pipeline.config.job import Job
from pipeline.data.inputs import Inputs
from pipeline.domains.discover import Discovery
from pipeline.report.page import run_page
from pipeline.stages.partition import explanation
from pipeline.stages.profile import Profiled
from pipeline.stages.train import Fitted

_TRAINING_FACTS = (
    *("rows", "rows_per_second", "seconds", "workers", "device", "precision", "recipe"),
    *("epochs", "best_epoch", "history", "statistics"),
)


def write_results(
    run: RunFolder,
    job: Job,
    inputs: Inputs,
    logs: Profiled,
    domains: Discovery,
    fitted: Fitted,
    evaluation: dict[str, Any],
    **more: Any,
) -> None:
    """`metrics.json` goes last: it marks the run as finished."""
    facts, training = logs.profile.facts, fitted.training
    sharded = {one.name: training["placement"].get(one.table) for one in fitted.model.spec.features}
    metrics = {
        "format": FORMAT,
        "mdctr": __version__,
        "name": job.name,
        "run": run.id,
        "model": str(fitted.model.folder),
        "report": str(run / REPORT),
        "network": fitted.model.manifest["network"],
        "domains": explanation(domains),
        "train": {key: training[key] for key in _TRAINING_FACTS}
        | {"sharded": {name: where for name, where in sharded.items() if where}},
        **evaluation,
        "data": {
            "rows": {split: counts["rows"] for split, counts in facts["splits"].items()},
            "features": facts["features"],
            "counts": facts.get("counts", []),
            "rows_lacking": inputs.lacking,
            "notes": data_notes(inputs, logs),
        },
        "seconds": run.seconds,
        **more,
    }
    for note in metrics["data"]["notes"] + metrics["domains"]["notes"]:
        progress.note(note)
    (run / REPORT).write_bytes(run_page(metrics).encode())
    (run / METRICS).create_json(metrics)
    (run / "profile").remove()  # it holds samples of the users' rows


def data_notes(inputs: Inputs, logs: Profiled) -> list[str]:
    data, facts = logs.roles.data, logs.profile.facts
    notes = [
        f'{rows:,} rows are in files that lack "{name}"; it is null for them.'
        for name, rows in inputs.lacking.items()
    ]
    for name, feature in facts["features"].items():
        if feature["null_rows"] == logs.profile.rows("train"):
            notes.append(f'"{name}" is null in every training row, so nothing is learnt from it.')
        elif feature.get("ids") == 0:
            notes.append(f'No value of "{name}" recurs often enough to learn from.')
    for split, counts in facts["splits"].items():
        if counts["clicks"] in (0, counts["rows"]):
            notes.append(f"The {split} rows are all of one class, so they have no AUC.")
    if data.negative_sampling_rate < 1:
        notes.append(
            f"Scores and metrics are corrected for keeping {data.negative_sampling_rate:.3g} of "
            "the non-clicks."
        )
    return notes
