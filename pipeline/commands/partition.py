"""Domain discovery alone, optionally writing the logs back with their domains."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import progress
from pipeline.cluster import connect
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.inputs import open_inputs
from pipeline.job import Job
from pipeline.logs.scan import scan
from pipeline.runfolder import RunFolder, model_root, run_id
from pipeline.scoring.annotate import Annotation, Annotator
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
            annotator = Annotator.prepare(
                Annotation(names, reads, run.id), log, Location.of(output)
            )
            shared.append(annotator.folder)

    from pipeline import stages

    with connect(shared=shared):
        logs = stages.profile(run, job, inputs.roles, stages.split(run, inputs))
        found = stages.partition(run, partial(stages.find_domains, logs, job))
        if run.is_finished:
            (run / "profile").remove()  # nothing else would remove its samples now
        if output:
            with progress.stage("write") as stage:
                # Only the profile can tell which columns of text hold integers.
                reads = replace(reads, integers=logs.profile.integers)
                annotator = replace(annotator, annotation=Annotation(names, reads, run.id))
                annotator.write(log, partial(_domains, found.partition))
                stage.outcome = f"{log.rows:,} rows to {annotator.folder}"
    return {"domains": stages.explanation(found), "output": output and str(annotator.folder)}


def _domains(partition: Partition, rows: pa.Table) -> tuple[list[np.ndarray], Counter[str]]:
    return [partition.assign(rows)], Counter()
