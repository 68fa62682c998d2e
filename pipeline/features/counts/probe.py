"""The linear model that judges counts, since it costs far less than training the network."""

from dataclasses import dataclass

import numpy as np

from pipeline.metrics.formulas import log_loss, sigmoid

RIDGE = 10.0
NEWTON_STEPS = 4
CHANCE_NATS = 2.0  # what two useless inputs seem to gain, with some to spare
PAIR_NATS = 10.0  # a pair is the best of hundreds


@dataclass(frozen=True)
class Rows:
    inputs: np.ndarray  # float32 [rows, columns]
    labels: np.ndarray
    weights: np.ndarray  # float32, about 1


@dataclass(frozen=True)
class Probe:
    weights: np.ndarray
    hessian: np.ndarray
    logits: np.ndarray  # of the rows that it was fitted to


def fit_probe(rows: Rows) -> Probe:
    """Ridge logistic regression. The last weight is the intercept."""
    inputs = rows.inputs - rows.inputs.mean(0)
    x = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
    ridge = np.diag([*[RIDGE] * inputs.shape[1], 1e-3])
    weights = np.zeros(x.shape[1])
    weights[-1] = _log_odds(rows)

    def at(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ weights.astype(np.float32)
        return rows.weights @ log_loss(logits, rows.labels) + weights @ ridge @ weights / 2, logits

    loss, logits = at(weights)
    for _ in range(NEWTON_STEPS):
        residuals, curvatures = derivatives(rows, logits)
        scaled = x * np.sqrt(curvatures)[:, None]
        hessian = scaled.T @ scaled + ridge
        step = np.linalg.solve(hessian, residuals @ x - ridge @ weights)
        for share in (1, 0.25, 0.05):  # a rare label makes a whole step overshoot
            if (tried := at(weights + share * step))[0] < loss:
                weights, (loss, logits) = weights + share * step, tried
                break
    return Probe(weights, hessian, logits)


def derivatives(rows: Rows, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual and curvature."""
    chances = sigmoid(logits)
    return rows.weights * (rows.labels - chances), rows.weights * chances * (1 - chances)


def gains_alone(rows: Rows) -> np.ndarray:
    """In nats: what each column would gain as the only input, by a score test."""
    residuals, curvatures = derivatives(
        rows, np.full(len(rows.labels), _log_odds(rows), np.float32)
    )
    x = rows.inputs - np.average(rows.inputs, 0, rows.weights)
    return (residuals @ x) ** 2 / (curvatures @ x**2 + RIDGE) / 2


def eliminate(train: Rows, valid: Rows, is_pair: list[bool]) -> dict[int, float]:
    """The features that stay, each with the validation log loss that it saves.

    Feature i is columns 2i and 2i + 1; any further columns always stay. The weakest is tried first,
    and the others' weights make up for it as the loss's curvature says that they would. A pair
    must gain beyond the others. A single column must say something alone, and do no harm: the
    network has a use for counts that overlap. All go unless they gain together.
    """
    probe, alone = fit_probe(train), gains_alone(train)
    weights, covariance = probe.weights, np.linalg.inv(probe.hessian)
    x = valid.inputs - valid.inputs.mean(0)
    waiting, kept = set(range(len(is_pair))), {}
    loss, curvatures = _validation_loss(valid, logits := x @ weights[:-1].astype(np.float32))

    def training_gain(feature: int) -> float:
        own = slice(2 * feature, 2 * feature + 2)
        return weights[own] @ np.linalg.solve(covariance[own, own], weights[own]) / 2

    while waiting:
        gains = {feature: training_gain(feature) for feature in waiting}
        waiting.remove(feature := min(gains, key=lambda one: (not is_pair[one], gains[one])))
        own = slice(2 * feature, 2 * feature + 2)
        spread = np.linalg.solve(covariance[own, own], covariance[own]).T
        change = x @ (spread @ weights[own])[:-1].astype(np.float32)
        without = _validation_loss(valid, logits - change)
        gain, error = without[0] - loss, np.sqrt(curvatures @ change**2)
        if (
            gains[feature] > PAIR_NATS and gain > 0
            if is_pair[feature]
            else max(alone[own].sum(), gains[feature]) > CHANCE_NATS and gain > -error
        ):
            kept[feature] = gain / float(valid.weights.sum())
        else:
            weights, covariance = (
                weights - spread @ weights[own],
                covariance - spread @ covariance[own],
            )
            logits, (loss, curvatures) = logits - change, without
    counts = slice(2 * len(is_pair))
    change = covariance[:, counts] @ np.linalg.lstsq(covariance[counts, counts], weights[counts])[0]
    without_any = _validation_loss(valid, logits - x @ change[:-1].astype(np.float32))[0]
    return dict(sorted(kept.items())) if without_any > loss + CHANCE_NATS else {}


def _validation_loss(valid: Rows, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """At the best intercept, so that a day's overall rate decides nothing. And the curvatures."""
    logits = logits + np.float32(_log_odds(valid))
    for _ in range(2):
        residuals, curvatures = derivatives(valid, logits)
        logits += np.clip(residuals.sum() / (curvatures.sum() + 1), -1, 1)
    residuals, curvatures = derivatives(valid, logits)
    loss = (valid.weights * log_loss(logits, valid.labels)).sum(dtype=np.float64)
    return float(loss - residuals.sum() ** 2 / (curvatures.sum() + 1) / 2), curvatures


def _log_odds(rows: Rows) -> float:
    others, clicks = np.bincount(rows.labels, rows.weights, minlength=2) + 0.5
    return float(np.log(clicks / others))
