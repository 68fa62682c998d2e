"""The demo: the whole job on a synthetic click log with planted domains."""

from collections.abc import Sequence
from typing import Any

from pipeline import progress
from pipeline.artifacts.run import model_root
from pipeline.commands.run import run_command
from pipeline.config.job import Job
from pipeline.config.loader import build_job
from pipeline.data import synthetic

ENOUGH_ROWS = 200_000


def demo_job(overrides: Sequence[str] = ()) -> Job:
    settings = {
        "name": "demo",
        "data": {"train": "logs", "label": "click", "time": "shown_at", "group": "user_id"},
        "features": dict(synthetic.FEATURES),
        "domains": {"metadata": synthetic.METADATA},
    }
    return build_job(settings, overrides, "demo")


def run_demo(rows: int, overrides: Sequence[str], fresh: bool) -> dict[str, Any]:
    logs = model_root(demo_job(overrides)) / f"synthetic-{rows}"
    with progress.stage("generate") as stage:
        if not (logs / "_SUCCESS").is_file():
            synthetic.write_log(logs, rows)
            (logs / "_SUCCESS").write_bytes(b"")
        stage.outcome = f"a synthetic log with six planted domains, in {logs}"
    if rows < ENOUGH_ROWS:
        progress.note(f"Under {ENOUGH_ROWS:,} rows, the clicks may be too few to show the domains.")
    job = demo_job(overrides)
    data = job.data.model_copy(update={"train": (str(logs),)})
    return run_command(job.model_copy(update={"data": data}), fresh)
