"""What discovered domains gain a tower: on planted logs, and on real ones."""

from typing import Any

from benchmarks import recovery as planted_logs
from benchmarks.workloads import REAL, Bench, synthetic_settings
from pipeline.artifacts.run import RunFolder, model_root, run_id
from pipeline.config.loader import load_job
from pipeline.data.inputs import open_inputs
from pipeline.study.grid import run_trials
from pipeline.study.verdict import paired_p_value, summarise

DESIGNS = ("demo", "interaction", "held_back")
SEEDS = range(5)


def recovery(bench: Bench) -> dict[str, Any]:
    return planted_logs.measure()


def planted(bench: Bench) -> dict[str, Any]:
    """Mean test AUC. Only the model of the true domains has them among its inputs."""
    figures = {}
    for name in DESIGNS:
        log = bench.log(name, planted_logs.ROWS, planted_logs.ALL_DESIGNS[name])
        settings = synthetic_settings({"train": str(log), "time": "shown_at"})
        cells = _cells(
            bench.job(name, settings), [("none", "mlp"), ("auto", "star"), ("mmc", "star")]
        )
        truth = settings | {"domains": {"column": "true_domain"}}
        cells += _cells(bench.job(f"{name}-truth", truth), [("column", "star")], "true_domain")
        mlp, auto, mmc, true = (cell["auc"]["mean"] for cell in cells)
        figures[name] = {"mlp": mlp, "auto": auto, "mmc": mmc, "truth": true}
        figures[name] |= {
            "share_of_gain": (auto - mlp) / (true - mlp),
            "counts": cells[1]["domains"],
        }
    return figures


def real(bench: Bench) -> dict[str, Any]:
    """Each job's own domains, given or discovered, against one domain with the same inputs."""
    figures = {}
    for name in REAL:
        file = bench.real_job(name)
        domains = load_job(file).domains
        if domains.column or domains.metadata:
            method = "column" if domains.column else "auto"
            none, some = _cells(file, [("none", "star"), (method, "star")], domains.column)
            figures[name] = {"none": none["auc"], method: some["auc"], "counts": some["domains"]}
            figures[name]["p_value"] = paired_p_value(some, none)
    return figures


def _cells(
    file: str, pairs: list[tuple[str, str]], column: str | None = None
) -> list[dict[str, Any]]:
    job = load_job(file)
    inputs = open_inputs(job)
    run = RunFolder.open(
        model_root(job) / "comparisons", run_id(job, inputs.files), job, fresh=True
    )
    return summarise(run_trials(run, job, inputs, pairs, SEEDS, column))
