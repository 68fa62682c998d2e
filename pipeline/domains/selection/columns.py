"""Which metadata columns can define domains, and the axis that each one gets."""

import numpy as np
import pyarrow as pa

from pipeline.data.columns import NULL_KEY, Columns, id_of, number_of
from pipeline.domains.axes import Axis, frequent_axis, quantile_axis
from pipeline.errors import UserError

BINS = 256
MOST_VALUES = 16_384
LEAST_VALUE_ROWS = 2
_QUANTILE_ROWS = 50_000
_LEAST_LABEL_ROWS = 20  # rows of each label, before a column is called a copy of the label


def usable_axes(sample: pa.Table, metadata: Columns) -> tuple[tuple[Axis, ...], tuple[str, ...]]:
    """An axis for each usable column, and a note for each of the others.

    Both go by name, so that the order in which a job lists its metadata decides nothing.
    """
    labels = sample["label"].to_numpy()
    axes, notes = [], []
    for column in sorted(metadata.ids) + sorted(metadata.numbers):
        continuous = column in metadata.numbers
        values = sample[(number_of if continuous else id_of)(column)].to_numpy()
        if continuous:
            some = slice(None, None, len(values) // _QUANTILE_ROWS + 1)
            axis = quantile_axis(
                column, values[some], BINS, sample["sample_weight"].to_numpy()[some]
            )
        else:
            axis = frequent_axis(column, values, LEAST_VALUE_ROWS, MOST_VALUES)
        levels = axis.levels(values)
        if fault := _fault(axis, values, levels):
            notes.append(f'Metadata column "{column}" {fault}, so it is ignored.')
        else:
            _refuse_label_copy(column, levels, labels)
            axes.append(axis)
    return tuple(axes), tuple(notes)


def _fault(axis: Axis, values: np.ndarray, levels: np.ndarray) -> str | None:
    if (np.isnan(values) if axis.continuous else values == NULL_KEY).all():
        return "is all null"
    if not axis.continuous and np.mean(levels < axis.size - 1) < 0.05:
        return "has a different value in nearly every row"
    if (levels == levels[0]).all():
        return "is constant" if (values == values[0]).all() else "is almost constant"
    return None


def _refuse_label_copy(column: str, levels: np.ndarray, labels: np.ndarray) -> None:
    clicks, rows = np.bincount(levels, labels), np.bincount(levels)
    rarer_label = min(clicks.sum(), len(labels) - clicks.sum())
    mistakes = np.minimum(clicks, rows - clicks).sum()
    # A column with very many values can fit the labels by chance, so it needs more evidence.
    if (
        rarer_label >= max(_LEAST_LABEL_ROWS, int(np.count_nonzero(rows)))
        and mistakes < rarer_label / 200
    ):
        raise UserError(
            f'domains: column "{column}" is a copy of the label, or gives it away. Remove it, and '
            "use only columns that are known before the click."
        )
