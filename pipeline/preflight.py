"""Checks of this machine and the output location, made before Ray starts."""

from pipeline import cluster
from pipeline.job import Job
from pipeline.training.fbgemm import require_fbgemm


def preflight(job: Job) -> None:
    if not cluster.is_given():
        require_fbgemm(cluster.local_crew(job.train).use_gpu)
