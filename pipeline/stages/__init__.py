"""The stages that commands are made of. Each saves its result, and is not run twice."""

from pipeline.stages.compare import compare_with_live
from pipeline.stages.count import count_logs
from pipeline.stages.evaluate import evaluate_model
from pipeline.stages.partition import explanation, find_domains, on_ray, partition_logs
from pipeline.stages.profile import Profiled, profile_logs
from pipeline.stages.results import write_results
from pipeline.stages.split import cut, split_logs
from pipeline.stages.train import train_model

__all__ = [
    "Profiled",
    "compare_with_live",
    "count_logs",
    "cut",
    "evaluate_model",
    "explanation",
    "find_domains",
    "on_ray",
    "partition_logs",
    "profile_logs",
    "split_logs",
    "train_model",
    "write_results",
]
