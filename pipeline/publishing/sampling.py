"""A bounded sample of some slices, with each model's logits on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.artifacts.model import ModelFiles
from pipeline.data.columns import Columns
from pipeline.data.io.chunks import Chunk
from pipeline.data.io.reading import read
from pipeline.data.io.scan import Log
from pipeline.data.splits import Reader, Splits, Visit, expected_rows, sampling_draws, visits
from pipeline.errors import UserError
from pipeline.inference.inputs import scoring_columns
from pipeline.inference.scorer import Scorer
from pipeline.runtime.passes import bundled, map_tasks


def scored_samples(
    splits: Splits, reader: Reader, models: dict[str, ModelFiles], rows: int, keep: Sequence[str]
) -> dict[str, pa.Table]:
    """For each split: the canonical columns in `keep`, and `logit:M` and `domain:M` by model."""
    scorers = {name: (Scorer.of(model), scoring_columns(model)) for name, model in models.items()}
    rates = {name: rows / expected_rows(parts) for name, parts in splits.items()}
    work = _Sample(reader, scorers, rates, list(keep))
    found = [part for task in map_tasks(work, bundled(visits(splits))) for part in task]
    return {
        name: pa.concat_tables(table for split, table in found if split == name) for name in splits
    }


def can_score(model: ModelFiles, log: Log) -> bool:
    """A column that the log lacks is null to the model; one of a type it cannot take is fatal."""
    columns, lacking = model.columns, log.lacking(model.columns)
    present = {
        kind: [name for name in names if lacking.get(name) != log.rows]
        for kind, names in columns.to_json().items()
    }
    try:
        log.require(Columns.from_json(present))
    except UserError:
        return False
    return True


@dataclass(frozen=True)
class _Sample:
    reader: Reader
    scorers: dict[str, tuple[Scorer, Columns]]
    rates: dict[str, float]
    keep: list[str]

    def __call__(self, task: Sequence[Visit]) -> list[tuple[str, pa.Table]]:
        return [
            (split, self._scored(visit[0], rows, ordinals, self.rates[split]))
            for visit in task
            for split, _, rows, ordinals in self.reader.visit(visit)
        ]

    def _scored(self, chunk: Chunk, rows: pa.Table, ordinals: np.ndarray, rate: float) -> pa.Table:
        drawn, mine = sampling_draws(ordinals) < rate, self.reader.columns
        rows, places = rows.filter(drawn), ordinals[drawn] - chunk.start
        table = rows.select([name for name in self.keep if name in rows.column_names])
        for name, (scorer, columns) in self.scorers.items():
            # A model from before the job changed may want other columns, or the same another way.
            integers = set(mine.integers) & set(columns.ids + columns.lists)
            is_read = mine | columns == mine and integers == set(columns.integers)
            logits, domains = scorer(rows if is_read else read(chunk, columns).take(places))
            table = table.append_column(f"logit:{name}", [logits])
            table = table.append_column(f"domain:{name}", [domains.astype(np.int32)])
        return table
