"""Batch prediction: every input row and column, plus `score` and `domain`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import progress
from pipeline.artifacts.leases import leased
from pipeline.artifacts.model import ModelFiles
from pipeline.data.io.listing import list_files
from pipeline.data.io.scan import scan
from pipeline.errors import UserError
from pipeline.features.statistics import Counts, drifts
from pipeline.inference.inputs import scoring_columns, statistics_of
from pipeline.inference.scorer import Scorer
from pipeline.inference.writer import AddedColumns, PredictionWriter
from pipeline.metrics.formulas import sigmoid
from pipeline.runtime.cluster import connect
from pipeline.storage import Location


def predict_logs(
    model: str, data: Sequence[str], output: str, score_column: str, domain_column: str
) -> dict[str, Any]:
    if score_column.casefold() == domain_column.casefold():
        raise UserError("--score-column and --domain-column are the same; give two names.")
    files = ModelFiles.open(Location.of(model))
    with leased(files.folder.parent):
        return _predict(files, data, Location.of(output), score_column, domain_column)


def _predict(
    files: ModelFiles, data: Sequence[str], folder: Location, score_column: str, domain_column: str
) -> dict[str, Any]:
    with progress.stage("scan") as stage:
        log = scan(list_files(data))
        if not log.rows:
            raise UserError(f"{log.place}: there are no rows to score.")
        names = {score_column: "--score-column", domain_column: "--domain-column"}
        statistics = statistics_of(files)
        added_columns = AddedColumns(
            names, scoring_columns(files, statistics), files.manifest["id"]
        )
        writer = PredictionWriter.prepare(added_columns, log, folder)
        stage.outcome = f"{log.rows:,} rows in {progress.counted(len(log.files), 'file')}"
    lacking = log.lacking(files.columns)
    for name, rows in lacking.items():
        progress.note(f'{rows:,} rows are in files without "{name}", and score as if it were null.')
    shared = [folder, files.folder, log.files[0].location]
    with connect(shared=shared), progress.stage("predict") as stage:
        counts = writer.write(log, partial(_columns, Scorer.of(files)))
        seconds = stage.seconds
        stage.outcome = f"{log.rows / seconds:,.0f} rows/s"
    far = drifts(statistics, counts)
    for drift in far:
        progress.note(str(drift))
    if counts["rows"] < log.rows:
        progress.note(
            f"Only {counts['rows']:,} of the rows were compared with training's; the others were "
            "scored before the command was interrupted."
        )
    return {
        "model": str(files.folder),
        "output": str(folder),
        "rows": log.rows,
        "rows_lacking": lacking,
        "rows_compared": counts["rows"],
        "drift": [asdict(drift) | {"note": str(drift)} for drift in far],
        "rows_per_second": log.rows / seconds,
    }


def _columns(scorer: Scorer, rows: pa.Table) -> tuple[list[np.ndarray], Counts]:
    logits, domains, counts = scorer.model.score_and_count(rows)
    return [sigmoid(logits), domains], counts
