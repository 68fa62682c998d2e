"""The choice of method and count. No partition is validated on rows that it was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.config.job import MAX_DOMAINS
from pipeline.domains.axes import Axis
from pipeline.domains.data import FOLDS, LEAST_INFORMATION, DiscoveryData
from pipeline.domains.mmc.metric import Differences, MmcMetric
from pipeline.domains.partition import Partition
from pipeline.domains.selection.cross_validation import NO_GAIN, CrossValidator, Score
from pipeline.domains.transfer.gradients import Directions, Gradients
from pipeline.domains.transfer.metric import TransferMetric, mean_gradients, plane

COUNTS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 192, MAX_DOMAINS)
SIMPLEST_FIRST = ("none", "column", "transfer", "mmc")
TRIED_COLUMNS = 4
_PATIENCE = 2

Metric = MmcMetric | TransferMetric


@dataclass(frozen=True)
class Candidate:
    method: str
    count: int
    score: Score
    column: str | None = None


ONE_DOMAIN = Candidate("none", 1, NO_GAIN)


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """The simplest candidate within one standard error of the best, or else one domain."""
    real = [candidate for candidate in candidates if candidate.score.is_real]
    if not real:
        return ONE_DOMAIN
    best = max(real, key=lambda candidate: candidate.score.net)
    close = [c for c in real if (behind := best.score - c.score).net <= behind.error]
    return min(close, key=lambda c: (c.count, SIMPLEST_FIRST.index(c.method), -c.score.gain))


def by_value(axis: Axis, sizes: np.ndarray, least: float) -> Partition:
    """A domain for each level of at least `least` in size.

    The others share one, or join the largest domain if even together they are too small.
    """
    largest = np.argsort(-sizes[:-1], kind="stable")[:MAX_DOMAINS]
    own = largest[sizes[largest] >= least]
    has_rest = sizes.sum() - sizes[own].sum() >= least
    own = np.sort(own[: MAX_DOMAINS - has_rest])
    if len(own) + has_rest < 2:
        return Partition.single()
    rest = len(own) if has_rest else int(sizes[own].argmax())
    return Partition.by_value(replace(axis, points=axis.points[own]), rest)


class Search:
    """Fits and scores partitions of one sample. Statistics are computed once, when first needed."""

    def __init__(self, data: DiscoveryData, loss: str = "logloss") -> None:
        self.data = data
        self._loss = loss

    @cached_property
    def validator(self) -> CrossValidator:
        return CrossValidator(self.data)

    @cached_property
    def _gradients(self) -> Gradients:
        return Gradients(self.data)

    @cached_property
    def _directions(self) -> Directions:
        return self._gradients.directions(None)

    @cached_property
    def _differences(self) -> Differences:
        return Differences(self.data, self._loss)

    def metric(self, method: str, least_count: int = 1, held_out: int | None = None) -> Metric:
        """A fitted metric. Its `partition(count)` reaches `least_count` if the metadata allows."""
        if method == "mmc":
            return self._differences.metric(held_out, keep_small=least_count > 1)
        if held_out is None:
            rows, directions = self.data.rows, self._directions
        else:
            rows, directions = (
                self.validator.training[held_out],
                self._gradients.directions(held_out),
            )
        return TransferMetric.fit(self.data.axes, rows, directions, least_count)

    def curve(self, method: str, count: int | None = None) -> Iterator[Candidate]:
        """One count's score, or those of rising counts until they stop improving."""
        metrics = [self.metric(method, count or 1, fold) for fold in range(FOLDS)]
        best, stale = -np.inf, 0
        for asked in (count,) if count else COUNTS:
            drafts = [metric.draft(asked) for metric in metrics]
            if not count and method == "transfer" and all(d.count < asked for d in drafts):
                return
            domains = [draft.assign_levels(self.validator.rows.levels) for draft in drafts]
            score = self.validator.score(domains, asked)
            yield Candidate(method, asked, score)
            best, stale = max(best, score.net), 0 if score.net > best else stale + 1
            if stale == _PATIENCE:
                return

    def columns(self, most: int | None = None) -> Iterator[Candidate]:
        """The scores of the categorical columns, or of the `most` that look most promising."""
        axes = self.data.axes
        places = [place for place, axis in enumerate(axes) if not axis.continuous]
        if most is not None and len(places) > most:
            places = sorted(places, key=lambda place: -self._directions.strengths[place])[:most]
        for place in places:
            partition, of_level = self._column(place)
            if partition.count > 1:
                domains = [of_level[self.validator.rows.levels[place]]] * FOLDS
                score = self.validator.score(domains, partition.count)
                yield Candidate("column", partition.count, score, axes[place].column)

    def partition(self, candidate: Candidate, insist: bool = False) -> Partition:
        """The candidate, fitted on all rows. With `insist`, weak splits make up its count."""
        if candidate.method == "none":
            return Partition.single()
        if candidate.column is None:
            metric = self.metric(candidate.method, candidate.count if insist else 1)
            return metric.partition(candidate.count)
        place = [axis.column for axis in self.data.axes].index(candidate.column)
        partition, of_level = self._column(place)
        rows = self.data.rows
        moments = self._directions.moments(rows)
        means = mean_gradients(of_level[rows.levels[place]], partition.count, moments)
        return replace(partition, positions=plane(means)[partition.domains])

    def _column(self, place: int) -> tuple[Partition, np.ndarray]:
        """A column's partition, and the domain of each level of its full axis."""
        axis, rows = self.data.axes[place], self.data.rows
        sizes = self.data.level_rows[place] * rows.information.mean()
        partition = by_value(axis, sizes, LEAST_INFORMATION)
        if partition.count == 1:
            return partition, np.zeros(axis.size, int)
        cells = np.append(partition.axes[0].levels(axis.points), -1)
        return partition, partition.domains[cells]
