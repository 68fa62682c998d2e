"""A bounded sample of some slices, with each model's logits on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.logs.columns import Columns
from pipeline.logs.splits import Reader, Slice, Splits, Visit, expected_rows, sampling_draws, visits
from pipeline.modelfiles import ModelFiles
from pipeline.passes import bundled, gather
from pipeline.scoring.handle import Scorer


def scored_samples(
    splits: Splits, reader: Reader, models: dict[str, ModelFiles], rows: int, keep: Sequence[str]
) -> dict[str, pa.Table]:
    """For each split: the canonical columns in `keep`, and `logit:M` and `domain:M` by model."""
    columns: Columns = reader.columns
    for model in models.values():
        columns |= model.columns
    scorers = {name: Scorer.of(model) for name, model in models.items()}
    rates = {name: rows / expected_rows(parts) for name, parts in splits.items()}
    work = _Sample(replace(reader, columns=columns), scorers, rates, list(keep))
    found = [part for task in gather(work, bundled(visits(splits))) for part in task]
    return {
        name: pa.concat_tables(table for split, table in found if split == name) for name in splits
    }


def spread(parts: Sequence[Slice], most: int) -> list[Slice]:
    return list(parts[:: -(-len(parts) // most)])


@dataclass(frozen=True)
class _Sample:
    reader: Reader
    scorers: dict[str, Scorer]
    rates: dict[str, float]
    keep: list[str]

    def __call__(self, task: Sequence[Visit]) -> list[tuple[str, pa.Table]]:
        return [
            (split, self._scored(rows.filter(sampling_draws(ordinals) < self.rates[split])))
            for visit in task
            for split, _, rows, ordinals in self.reader.visit(visit)
        ]

    def _scored(self, rows: pa.Table) -> pa.Table:
        table = rows.select([name for name in self.keep if name in rows.column_names])
        for name, scorer in self.scorers.items():
            logits, domains = scorer(rows)
            table = table.append_column(f"logit:{name}", [logits])
            table = table.append_column(f"domain:{name}", [domains.astype(np.int32)])
        return table
