"""Numbers. Each is placed among its knots, which are quantiles of the training rows.

Its embedding is piecewise linear in that place, with a corner at every knot: a straight `line`,
plus `steps` from knot to knot. The steps learn slowly, so the curve bends only where many rows ask
for it.
"""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.columns import number_of
from pipeline.data.convert.canonical import Canonical
from pipeline.features.encoded import Bag
from pipeline.features.kinds.base import EMBEDDING_SCALE, FeatureGroup, Lookup, State
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import Vocabularies

if TYPE_CHECKING:
    from torch import Tensor

KNOTS = 17
LINE_SCALE = 0.25  # of a knot, so that the line spans -2 to 2 as a standardised number would
_LARGEST = 1e150  # keeps differences between knots finite


class NumberFeatures(FeatureGroup):
    """Encoded as `number`: float32 [rows, features], from 0 to `KNOTS - 1`, or -1 for a null."""

    reads = "numbers"

    def is_null(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        return np.isnan(np.asarray(rows[number_of(feature.column)]))

    def fit(self, sample: Canonical) -> State:
        return {
            knots_key(feature.name): fit_knots(np.asarray(sample[number_of(feature.column)]))
            for feature in self.features
        }

    def encode(
        self, rows: Canonical, vocabularies: Vocabularies, state: State
    ) -> dict[str, np.ndarray | Bag]:
        places = np.empty((len(rows), len(self.features)), np.float32)
        for column, feature in zip(places.T, self.features, strict=True):
            values, knots = (
                np.asarray(rows[number_of(feature.column)]),
                state[knots_key(feature.name)],
            )
            column[:] = np.interp(values, knots, _places(len(knots)))
            column[np.isnan(values)] = -1
        return {"number": places}

    def initial_parameters(self, dim: int) -> dict[str, Tensor]:
        import torch

        straight = torch.randn(len(self.features), 1, dim) * EMBEDDING_SCALE * LINE_SCALE
        line = torch.zeros(len(self.features), 2, dim)  # a null's own vector, and the slope
        return {"steps": straight.repeat(1, KNOTS, 1), "line": line}

    def embed(self, batch: Mapping[str, Tensor], lookup: Lookup, parameters: Any) -> list[Tensor]:
        import torch

        places = batch["number"].T.unsqueeze(2)
        passed = (places - torch.arange(-0.5, KNOTS - 1, device=places.device)).clamp_(-0.5, 0.5)
        along = torch.cat([places.clamp(max=0), (places - KNOTS // 2) * LINE_SCALE], dim=2)
        curves = torch.bmm(passed, parameters.steps).baddbmm_(along, parameters.line)
        return [curves.transpose(0, 1).flatten(1)]


def knots_key(feature: str) -> str:
    return f"knots.{feature}"


def fit_knots(values: np.ndarray) -> np.ndarray:
    """Quantiles of a sample. Values beyond the outer knots count as those, however extreme."""
    values = np.clip(values[np.isfinite(values)], -_LARGEST, _LARGEST)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= KNOTS:
        return distinct if len(distinct) else np.zeros(1)
    # Each value weighs the root of its count, so a column of mostly zeros keeps knots for the rest.
    weights = np.cumsum(np.sqrt(counts))
    return np.unique(distinct[np.searchsorted(weights, np.linspace(0, weights[-1], KNOTS))])


def bins(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Up to nine bins, and -1 for a null. Files of floats and of doubles get the same ones."""
    edges = knots[1:] if len(knots) <= KNOTS // 2 + 1 else knots[2::2]
    with np.errstate(over="ignore"):
        found = np.searchsorted(edges.astype(np.float32), values.astype(np.float32), "right")
    found[np.isnan(values)] = -1
    return found


@cache
def _places(knots: int) -> np.ndarray:
    return np.linspace(0, KNOTS - 1, knots)
