"""What a partition is worth: the held-out loss that each domain's own weights save."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.domains.data import FOLDS, SEGMENTS, DiscoveryData, EncodedRows
from pipeline.domains.logistic import fit_logistic, pooled_logits
from pipeline.domains.tokens import by_domain
from pipeline.metrics.formulas import log_loss, sigmoid

VALIDATED_ROWS = 120_000
VALIDATED_ENTRIES = 1_200_000
DOMAIN_RIDGE = 20.0
SHRINKAGES = (0.35, 0.6, 1.0)  # of the domains' weights: faint domains need more than the ridge
DOMAIN_COST = 0.0003  # the share of the log loss that each further domain has to save
SIGNIFICANT = 3.0  # standard errors


@dataclass(frozen=True)
class Score:
    """The share of the pooled model's log loss that is saved, by segment of the log."""

    by_segment: np.ndarray
    extra_domains: int = 0

    @property
    def gain(self) -> float:
        return float(self.by_segment.sum())

    @property
    def error(self) -> float:
        """The standard error between segments, which allows for rows that share events."""
        return float(self.by_segment.std(ddof=1) * np.sqrt(SEGMENTS))

    @property
    def net(self) -> float:
        return self.gain - DOMAIN_COST * self.extra_domains

    def __sub__(self, other: Score) -> Score:
        return Score(self.by_segment - other.by_segment, self.extra_domains - other.extra_domains)

    @property
    def is_real(self) -> bool:
        """Whether the gain is beyond noise, pays for its domains, and is worth having."""
        return min(self.net, self.gain) > max(SIGNIFICANT * self.error, DOMAIN_COST)


NO_GAIN = Score(np.zeros(SEGMENTS))


class CrossValidator:
    """Cross-validates a model with a set of weights for each domain on top of the pooled model."""

    def __init__(self, data: DiscoveryData) -> None:
        self.rows = rows = data.rows[: _affordable_rows(data)]
        inputs = data.inputs[: len(rows)]
        self.training, self.held_out, self._splits = [], [], []
        for fold in range(FOLDS):
            # The pooled model is fitted again, since one that knew the held-out labels would
            # reward whichever partition changes it least.
            train, test = (rows.folds != fold).nonzero()[0], (rows.folds == fold).nonzero()[0]
            test = test[test < data.unscreened]
            self._splits.append((train, test))
            refitted = replace(rows, logits=pooled_logits(inputs, rows.labels, train))
            self.training.append(refitted[train])
            self.held_out.append(refitted[test])
        self._loss = sum(float(log_loss(r.logits, r.labels).sum()) for r in self.held_out)
        self._one_domain = self._saved([np.zeros(len(rows), int)] * FOLDS)

    def score(self, domains: Sequence[np.ndarray], count: int) -> Score:
        """`domains[f]` labels `self.rows` by a partition that was fitted without fold f."""
        return Score((self._saved(domains) - self._one_domain) / self._loss, count - 1)

    def _saved(self, domains_by_fold: Sequence[np.ndarray]) -> np.ndarray:
        saved = np.zeros((len(SHRINKAGES), SEGMENTS))
        for fold, domains in enumerate(domains_by_fold):
            train, test, count = self.training[fold], self.held_out[fold], domains.max() + 1
            of_train, of_test = (domains[part] for part in self._splits[fold])
            # Both sides of the comparison get these, so a domain's click rate earns it nothing.
            rates = _intercepts(train, of_train, count)
            x, offsets = by_domain(train.x, of_train, count), train.logits + rates[of_train]
            weights = fit_logistic(x, train.labels, offsets, DOMAIN_RIDGE, steps=5)
            before = test.logits + rates[of_test]
            own = by_domain(test.x, of_test, count) @ weights
            losses = log_loss(before, test.labels)
            for total, shrinkage in zip(saved, SHRINKAGES, strict=True):
                change = losses - log_loss(before + shrinkage * own, test.labels)
                total += np.bincount(test.segments, change, SEGMENTS)
        return saved[saved.sum(1).argmax()]


def _affordable_rows(data: DiscoveryData) -> int:
    """The domains' weights are fitted for every candidate, and the pooled model once a fold."""
    budget = VALIDATED_ENTRIES * len(data.rows)
    of_domains, of_pooled = budget // data.rows.x.nnz, 2 * budget // data.inputs.nnz
    return min(VALIDATED_ROWS, max(of_domains, 20_000), max(of_pooled, 60_000))


def _intercepts(rows: EncodedRows, domains: np.ndarray, count: int) -> np.ndarray:
    p = sigmoid(rows.logits)
    curvature = np.bincount(domains, p * (1 - p), count) + DOMAIN_RIDGE
    return (np.bincount(domains, rows.labels - p, count) / curvature).astype(np.float32)
