"""A short readable rule for each domain of any partition, and how well it fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.domains.axes import Axis

MOST_CLAUSES = 3
MOST_CONDITIONS = 3
SHOWN_VALUES = 12
_WORTHWHILE = 0.01  # what a further condition or clause has to add to the fit
_PRECISION_FIRST = 0.25  # β² of the F score that a single clause maximises

Clause = dict[int, np.ndarray]  # an axis's place, and which of its levels pass


def f_score(hits: np.ndarray, covered: np.ndarray, wanted: float, beta2: float = 1) -> np.ndarray:
    return (1 + beta2) * hits / (covered + beta2 * wanted + 1e-12)


@dataclass(frozen=True)
class RuleFinder:
    """Finds clauses joined by "or", each of conditions joined by "and", on weighted rows."""

    axes: Sequence[Axis]
    levels: np.ndarray  # [axes, rows]
    weights: np.ndarray
    name: Callable[[int, int], str]  # of a categorical level, given its axis's place

    def rule(self, members: np.ndarray) -> tuple[str, float]:
        """The rule's text, and its F1 score against the members."""
        wanted = self.weights * members

        def covered(clauses: list[Clause]) -> np.ndarray:
            return np.any([np.zeros_like(members), *map(self._passes, clauses)], axis=0)

        def fit_of(clauses: list[Clause]) -> float:
            passes = covered(clauses)
            return float(f_score(wanted @ passes, self.weights @ passes, wanted.sum()))

        clauses: list[Clause] = []
        fit = 0.0
        while len(clauses) < MOST_CLAUSES and fit < 1 - _WORTHWHILE:
            left = ~covered(clauses)
            clause = self._best_clause(wanted * left, self.weights * left)
            # A clause found for the rows left over may cover the earlier ones' rows as well.
            wider = (
                [clause] if fit_of([clause]) >= fit_of([*clauses, clause]) else [*clauses, clause]
            )
            if clauses and fit_of(wider) < fit + 3 * _WORTHWHILE:
                break
            clauses, fit = wider, fit_of(wider)
        texts = [" and ".join(self._text(p, c[p]) for p in sorted(c)) for c in clauses]
        if len(texts) > 1:
            texts = [f"({text})" if " and " in text else text for text in texts]
        return " or ".join(texts) or "any row", fit

    def _passes(self, clause: Clause) -> np.ndarray:
        passes = np.ones(len(self.weights), bool)
        for place, passing in clause.items():
            passes &= passing.take(self.levels[place])
        return passes

    def _best_clause(self, wanted: np.ndarray, weights: np.ndarray) -> Clause:
        # No single condition helps with an exclusive or, so the search also starts from each
        # axis's most wanted level.
        starts: list[Clause] = [{}]
        for place, axis in enumerate(self.axes):
            commonest = np.bincount(self.levels[place], wanted).argmax()
            starts.append({place: np.arange(axis.size) == commonest})
        best, best_score = starts[0], -1.0
        for start in starts:
            clause, score = self._improved(start, wanted, weights)
            if score > best_score + _WORTHWHILE:
                best, best_score = clause, score
            if best_score > 0.9:
                break
        return best

    def _improved(
        self, clause: Clause, wanted: np.ndarray, weights: np.ndarray
    ) -> tuple[Clause, float]:
        """Chooses each condition anew given the others, twice over."""
        score, total = 0.0, wanted.sum()
        for place in 2 * sorted(range(len(self.axes)), key=lambda place: place in clause):
            others = {other: passing for other, passing in clause.items() if other != place}
            if len(others) == MOST_CONDITIONS:
                continue
            passes, axis = self._passes(others), self.axes[place]
            hits = np.bincount(self.levels[place], wanted * passes, axis.size)
            sizes = np.bincount(self.levels[place], weights * passes, axis.size)
            passing = (_best_range if axis.continuous else _best_set)(hits, sizes, total)
            without = float(f_score(hits.sum(), sizes.sum(), total, _PRECISION_FIRST))
            score = float(f_score(hits @ passing, sizes @ passing, total, _PRECISION_FIRST))
            if score > without * (1 + _WORTHWHILE / 2):
                clause = others | {place: passing}
            else:
                clause, score = others, without
        return clause, score

    @cached_property
    def _sizes(self) -> list[np.ndarray]:
        pairs = zip(self.axes, self.levels, strict=True)
        return [np.bincount(levels, self.weights, axis.size) for axis, levels in pairs]

    def _text(self, place: int, passing: np.ndarray) -> str:
        axis, sizes = self.axes[place], self._sizes[place]
        if axis.continuous:
            return _range_text(axis, passing)
        commonest = np.argsort(-sizes[:-1], kind="stable")[: np.count_nonzero(sizes[:-1])]
        inside, outside = commonest[passing[commonest]], commonest[~passing[commonest]]
        # The last level has no name, so a set that holds it is given by what it leaves out.
        negated = passing[-1] if sizes[-1] else 2 * len(outside) < len(inside)
        listed = outside if negated else inside
        names = sorted(self.name(place, level) for level in listed[:SHOWN_VALUES])
        if len(listed) == 1:
            return f"{axis.column} {'!=' if negated else '='} {names[0]}"
        if len(listed) > SHOWN_VALUES:
            names.append(f"and {len(listed) - SHOWN_VALUES:,} more")
        return f"{axis.column} {'not in' if negated else 'in'} {{{', '.join(names)}}}"


def _best_set(hits: np.ndarray, sizes: np.ndarray, wanted: float) -> np.ndarray:
    order = np.argsort(-hits / (sizes + 1e-12), kind="stable")
    scores = f_score(hits[order].cumsum(), sizes[order].cumsum(), wanted, _PRECISION_FIRST)
    return np.argsort(order) <= scores.argmax()


def _best_range(hits: np.ndarray, sizes: np.ndarray, wanted: float) -> np.ndarray:
    """Dinkelbach's iteration: at score s, the best range is the largest sum of hits − s · sizes."""
    passing = np.ones(len(hits), bool)
    for _ in range(5):
        score = f_score(hits @ passing, sizes @ passing, wanted, _PRECISION_FIRST)
        worth = (1 + _PRECISION_FIRST) * hits - score * sizes
        running = np.append(0, worth[:-1].cumsum())
        end = (running - np.minimum.accumulate(running)).argmax()
        passing[:] = False
        passing[running[: end + 1].argmin() : end] = True
        passing[-1] = worth[-1] > 0
    return passing


def _range_text(axis: Axis, passing: np.ndarray) -> str:
    bins, name = passing[:-1].nonzero()[0], axis.column
    if not len(bins):
        return f"{name} is null"
    low = f"{axis.points[bins[0] - 1]:.12g}" if bins[0] > 0 else None
    high = f"{axis.points[bins[-1]]:.12g}" if bins[-1] < len(axis.points) else None
    if low and high:
        text = f"{low} < {name} <= {high}"
    else:
        text = f"{name} > {low}" if low else f"{name} <= {high}" if high else f"{name} is not null"
    return f"({text} or null)" if passing[-1] else text
