"""Partitions against towers, over several seeds, on one cluster.

All trials share the split, the profile and the workers. A trial's folder is named for its tower,
seed and the partition itself, so two methods that find the same partition share that trial, and an
interrupted comparison finds its finished ones again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline import progress
from pipeline.artifacts.run import FORMAT, RunFolder, model_root, run_id
from pipeline.config.job import Job
from pipeline.data.columns import Columns
from pipeline.data.inputs import Inputs, open_inputs
from pipeline.errors import UserError, did_you_mean
from pipeline.towers.catalog import BASELINE_TOWER, DOMAIN_TOWERS, TOWERS
from pipeline.training.start import preflight

PARTITIONS = ("none", "column", "1-best", "random", "mmc", "transfer", "auto")


def compare(
    job: Job,
    seeds: int = 3,
    partitions: Sequence[str] = (),
    towers: Sequence[str] = (),
    column: str | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    column = column or job.domains.column
    pairs = _pairs(job, partitions, towers or DOMAIN_TOWERS, column)
    with progress.stage("scan") as stage:
        inputs = _with_column(open_inputs(job), column)
        preflight(job.train)
        name = run_id(job, inputs.files, column)
        run = RunFolder.open(model_root(job) / "comparisons", name, job, fresh)
        stage.outcome = inputs.summary

    from pipeline.report.page import comparison_page
    from pipeline.study.grid import run_trials
    from pipeline.study.verdict import summarise, verdict

    numbers = [job.train.seed + offset for offset in range(seeds)]
    results = run_trials(run, job, inputs, pairs, numbers, column)
    cells = summarise(results)
    comparison = {
        "format": FORMAT,
        "name": job.name,
        "verdict": verdict(cells),
        "seeds": numbers,
        "rows": results[pairs[0]][0]["rows"],
        "notes": [
            "Every model, with domains or without, has the metadata among its inputs.",
            *[f'The given column is "{column}".'] * bool(column),
        ],
        "cells": cells,
        "report": str(run / "report.html"),
    }
    (run / "report.html").write_bytes(comparison_page(comparison).encode())
    (run / "comparison.json").write_json(comparison)
    return comparison


def _pairs(
    job: Job, partitions: Sequence[str], towers: Sequence[str], column: str | None
) -> list[tuple[str, str]]:
    """The baseline first. The MLP ignores domains, so it runs with none only."""
    possible = {
        "none": True,
        "column": bool(column),
        "random": bool(column or job.domains.metadata),
    }
    possible = {name: possible.get(name, bool(job.domains.metadata)) for name in PARTITIONS}
    for option, asked, known in (
        ("--partition", partitions, PARTITIONS),
        ("--tower", towers, tuple(TOWERS)),
    ):
        for name in asked:
            if name not in known:
                hint = did_you_mean(name, known) or f" There are {', '.join(known)}."
                raise UserError(f'{option}: there is no "{name}".{hint}')
            if not possible.get(name, True):
                needs = "--column" if name == "column" else "domains.metadata"
                raise UserError(f"{option} {name} needs {needs}; give it, or leave {name} out.")
    chosen = [*["column"] * bool(column), *(partitions or filter(possible.get, PARTITIONS[:-1]))]
    if not set(chosen) - {"none"}:
        raise UserError("There is nothing to compare. Give domains.metadata or --column.")
    aware = [tower for tower in towers if tower in DOMAIN_TOWERS]
    if not aware:
        raise UserError(
            f"--tower: the {TOWERS[BASELINE_TOWER].title} ignores domains and always runs. "
            f"Give {' or '.join(DOMAIN_TOWERS)}."
        )
    pairs = [(partition, tower) for partition in ("none", *chosen) for tower in aware]
    return list(dict.fromkeys([("none", BASELINE_TOWER), *pairs]))


def _with_column(inputs: Inputs, column: str | None) -> Inputs:
    """The given column is read and fed to every model, but is no candidate for discovery."""
    if column is None:
        return inputs
    if column.casefold() == inputs.roles.data.label.casefold():
        raise UserError(f'--column: "{column}" is the label, and would give the answer away.')
    given = Columns(ids=(column,), names=(column,))
    for log in inputs.logs.values():
        log.require(given)
    return replace(inputs, roles=replace(inputs.roles, metadata=inputs.roles.metadata | given))
