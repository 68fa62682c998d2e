"""Domain discovery alone, optionally writing the logs back with their domains."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import progress
from pipeline.artifacts.run import RunFolder, model_root, run_id
from pipeline.config.job import Job
from pipeline.data.inputs import open_inputs
from pipeline.data.io.scan import scan
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.inference.writer import AddedColumns, PredictionWriter
from pipeline.runtime.cluster import connect
from pipeline.storage import Location


def partition_job(job: Job, output: str | None, domain_column: str) -> dict[str, Any]:
    """The stages are saved in the job's run, so `mdctr run` goes on from them."""
    if not (job.domains.metadata or job.domains.column):
        raise UserError("domains.metadata: list the columns to discover domains from.")
    with progress.stage("scan") as stage:
        inputs = open_inputs(job)
        run = RunFolder.open(model_root(job) / "runs", run_id(job, inputs.files), job)
        stage.outcome = inputs.summary
        shared = [run.location, *inputs.places]
        if output:
            log = scan([file for files in inputs.files.values() for file in files])
            names, reads = {domain_column: "--domain-column"}, inputs.roles.metadata
            writer = PredictionWriter.prepare(
                AddedColumns(names, reads, run.id), log, Location.of(output)
            )
            shared.append(writer.folder)

    from pipeline import stages

    with connect(shared=shared):
        logs = stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))
        found = stages.partition_logs(run, partial(stages.find_domains, logs, job))
        if run.is_finished:
            (run / "profile").remove()  # nothing else would remove its samples now
        if output:
            with progress.stage("write") as stage:
                # Only the profile can tell which columns of text hold integers.
                reads = replace(reads, integers=logs.profile.integers)
                writer = replace(writer, added_columns=AddedColumns(names, reads, run.id))
                writer.write(log, partial(_domains, found.partition))
                stage.outcome = f"{log.rows:,} rows to {writer.folder}"
    return {"domains": stages.explanation(found), "output": output and str(writer.folder)}


def _domains(partition: Partition, rows: pa.Table) -> tuple[list[np.ndarray], Counter[str]]:
    return [partition.assign(rows)], Counter()
