"""Places the rare values of a categorical column, by their likelihood under each domain's model.

The sample shows what the domains are, but holds too few of a rare value's rows to say which domain
is its own. A value's log likelihoods are sums over rows, so one pass can take them from the whole
log. A route is one way for a value to go at all the nodes of the tree that read its column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from scipy import sparse, special

from pipeline.domains.axes import Axis, frequent_axis, levels_of
from pipeline.domains.data import BLOCK_ROWS, DiscoveryData, exactly_summable
from pipeline.domains.logistic import POOLED_RIDGE, fit_logistic, log_odds
from pipeline.domains.partition import Partition, Tree
from pipeline.domains.selection.columns import MOST_VALUES
from pipeline.domains.terms import Term, cell_indicators
from pipeline.domains.tokens import Tokenizer, by_domain, tokens
from pipeline.domains.transfer.splits import sums_by
from pipeline.metrics.formulas import log_loss, sigmoid

# The sum of a function over canonical tables that hold each training row once.
SumOverLog = Callable[[Callable[[pa.Table], np.ndarray]], np.ndarray]

RARE_INFORMATION = (
    100.0  # in the sample, as Σ p(1 − p). With more, the tree has placed a value well.
)
LEAST_RARE_VALUES = 50
LEAST_RARE_SHARE = 0.01  # of the rows
LEAST_LOG_RATIO = 1.5  # to the sample's rows, for the log to be worth reading again
MOST_ROUTES = 16
RATE_SHIFTS = np.linspace(-3, 3, 25)  # in logits
_ROUTED_ROWS = 10_000
_EM_STEPS = 30


@dataclass(frozen=True)
class DomainModel:
    """A logistic model with weights for each domain, and no click rate for one column's values."""

    tokenizers: tuple[Tokenizer, ...]
    compared: np.ndarray
    axes: tuple[Axis, ...]
    terms: tuple[Term, ...]
    intercept: float
    shared: np.ndarray  # [tokens and main effects]
    own: np.ndarray  # [compared tokens, domains]

    def logits(self, rows: pa.Table) -> np.ndarray:
        """[rows, domains]"""
        x = tokens(rows, self.tokenizers)
        inputs = sparse.hstack([x, cell_indicators(self.terms, levels_of(self.axes, rows))], "csr")
        return (self.intercept + inputs @ self.shared)[:, None] + x[:, self.compared] @ self.own


@dataclass(frozen=True)
class RouteLikelihoods:
    """Called on a canonical table, gives sums that add over tables: [values, routes, 4].

    They are the log likelihood, the clicks, Σ p and Σ p(1 − p).
    """

    model: DomainModel
    partition: Partition
    place: int  # of the column, among the partition's axes
    values: Axis
    rare: np.ndarray  # [values]: only their rows are scored
    routes: np.ndarray  # for each, a level of the partition's axis that takes it

    def __call__(self, rows: pa.Table) -> np.ndarray:
        values = self.values.levels(self.values.values(rows))
        rows, values = rows.filter(self.rare[values]), values[self.rare[values]]
        sums = np.zeros((self.values.size, len(self.routes), 4))
        if not len(rows):
            return sums
        in_domains, labels = self.model.logits(rows), rows["label"].to_numpy()
        levels = levels_of(self.partition.axes, rows)
        for route, level in enumerate(self.routes):
            levels[self.place] = level
            logits = in_domains[np.arange(len(rows)), self.partition.assign_levels(levels)]
            p = sigmoid(logits)
            moments = np.column_stack([-log_loss(logits, labels), labels, p, p * (1 - p)])
            sums[:, route] = sums_by(values, self.values.size, exactly_summable(moments))
        return sums


def sum_over_table(rows: pa.Table, work: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
    """A `SumOverLog` for a log that is in memory."""
    starts = range(0, len(rows), BLOCK_ROWS)
    return reduce(np.add, (work(rows.slice(start, BLOCK_ROWS)) for start in starts))


def place_rare_values(
    partition: Partition, data: DiscoveryData, sample: pa.Table, over_log: SumOverLog | None
) -> Partition:
    """The partition, with the values of each column that has a long tail placed anew."""
    labels, weights = sample["label"].to_numpy(), sample["sample_weight"].to_numpy()
    if over_log is None or weights.sum() < LEAST_LOG_RATIO * len(sample):
        over_log, weights = partial(sum_over_table, sample), np.ones(len(sample))
    for place, axis in enumerate(partition.axes):
        if axis.continuous:
            continue
        in_data = [known.column for known in data.axes].index(axis.column)
        level_rows = data.level_rows[in_data]
        rare = level_rows * data.rows.information.mean() < RARE_INFORMATION
        if rare.sum() < LEAST_RARE_VALUES or level_rows @ rare < LEAST_RARE_SHARE * len(data.rows):
            continue
        before = partition.assign(sample)
        intercept = log_odds(np.bincount(labels, weights))
        model = _fit_model(data, before[data.rows.ordinals], partition.count, in_data, intercept)
        # One sampled row is now enough for a value to be told apart.
        values = frequent_axis(axis.column, axis.values(sample), 1, MOST_VALUES)
        levels = np.append(axis.levels(values.points), axis.size - 1)
        routes = _commonest_routes(partition, place, sample.take(data.rows.ordinals[:_ROUTED_ROWS]))
        moving = (rare | (np.arange(axis.size) == axis.size - 1))[levels]
        sums = over_log(RouteLikelihoods(model, partition, place, values, moving, routes))
        levels[moving] = routes[likeliest_routes(sums[moving])]
        placed = _with_levels(partition, place, values, levels)
        sizes = np.bincount(placed.assign(sample), minlength=partition.count)
        if (sizes >= np.bincount(before, minlength=partition.count) / 2).all():
            partition = placed
    return partition


def likeliest_routes(sums: np.ndarray) -> np.ndarray:
    """Each value's most probable route, by empirical Bayes. sums: [values, routes, 4].

    A value also has a click rate of its own, which is integrated out. EM learns from all the values
    how common each route and each shift of the rate is, so one with few rows follows the others.
    """
    likelihoods = shifted_likelihoods(sums, RATE_SHIFTS).reshape(len(sums), -1)
    likelihoods = special.softmax(likelihoods, axis=1)
    prior = np.ones(likelihoods.shape[1])
    for _ in range(_EM_STEPS):
        prior *= (1 / (likelihoods @ prior)) @ likelihoods / len(sums)
    return (likelihoods * prior).reshape(*sums.shape[:2], -1).sum(2).argmax(1)


def shifted_likelihoods(sums: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The log likelihood with each shift added to the logits: [..., 4] gives [..., shifts].

    The rows are taken for equal ones with the same Σ p and Σ p(1 − p).
    """
    likelihood, clicks, expected, information = np.moveaxis(sums[..., None], -2, 0)
    p = np.clip(1 - information / (expected + 1e-12), 1e-6, 1)
    return likelihood + clicks * shifts - expected / p * np.log1p(p * np.expm1(shifts))


def _fit_model(
    data: DiscoveryData, domains: np.ndarray, count: int, place: int, intercept: float
) -> DomainModel:
    """`intercept` replaces the thinned rows' own. The axis at `place` loses its main effect."""
    rows, width = data.rows, data.inputs.shape[1]
    x = sparse.hstack([data.inputs, by_domain(rows.x, domains, count)], "csr")
    offsets = np.full_like(rows.labels, log_odds(np.bincount(rows.labels.astype(int))))
    shared, own = np.split(fit_logistic(x, rows.labels, offsets, POOLED_RIDGE, steps=20), [width])
    terms = data.main_effect_terms
    start = width - sum(term.size for term in terms[place:])
    shared[start : start + terms[place].size] = 0
    own = own.reshape(count, -1).T
    return DomainModel(data.tokenizers, data.compared, data.axes, terms, intercept, shared, own)


def _commonest_routes(partition: Partition, place: int, rows: pa.Table) -> np.ndarray:
    """A level for each of the routes that most rows take. Routes that lead alike count as one."""
    tree, levels = partition.rule, levels_of(partition.axes, rows)
    assert isinstance(tree, Tree)
    turns = [to for read, to in zip(tree.reads, tree.children, strict=True) if read == place]
    _, firsts, counts = np.unique(
        np.array(turns)[:, levels[place]], axis=1, return_index=True, return_counts=True
    )
    routes: dict[bytes, int] = {}
    for level in levels[place, firsts[np.argsort(-counts, kind="stable")]]:
        levels[place] = level
        routes.setdefault(partition.assign_levels(levels).tobytes(), level)
        if len(routes) == MOST_ROUTES:
            break
    return np.array(list(routes.values()))


def _with_levels(partition: Partition, place: int, axis: Axis, levels: np.ndarray) -> Partition:
    """The partition on another axis at `place`, whose level `i` goes as `levels[i]` went."""
    tree = partition.rule
    assert isinstance(tree, Tree)
    nodes = zip(tree.reads, tree.children, strict=True)
    children = tuple(to[levels] if read == place else to for read, to in nodes)
    axes = (*partition.axes[:place], axis, *partition.axes[place + 1 :])
    return replace(partition, axes=axes, rule=Tree(tree.reads, children))
