"""Documents shaped like those that runs and comparisons write."""

from math import cos, sin

import pytest


def _scores(count):
    one = {"auc": 0.7246, "gauc": 0.71, "logloss": 0.156, "calibration": 0.95}
    one |= {"rows": 40_000, "click_rate": 0.04, "mean_score": 0.038}
    curve = [{"rows": 2000, "mean_score": i / 100, "click_rate": i / 95} for i in range(1, 21)]
    by_domain = {str(i): one | {"auc": 0.6 + i / 1000} for i in range(count)}
    return one | {"by_domain": by_domain, "calibration_curve": curve}


def _domains(count, column, value):
    sizes = [1 / (i + 1) for i in range(count)]
    described = [
        {
            "id": i,
            "rule": f"{column} in {{{value}, s{i}}} and price <= 21",
            "rule_fit": 0.98,
            "share": size / sum(sizes),
            "click_rate": 0.04,
            "position": [i**0.5 * cos(2.4 * i), i**0.5 * sin(2.4 * i)],
        }
        for i, size in enumerate(sizes)
    ]
    candidates = [
        {"method": "none", "count": 1, "gain": 0.0, "error": 0.0},
        {"method": "column", "column": column, "count": 24, "gain": 0.0005, "error": 0.001},
    ]
    if count > 1:
        candidates.append({"method": "transfer", "count": count, "gain": 0.0444, "error": 0.0013})
    return {
        "method": "transfer" if count > 1 else "none",
        "count": count,
        "domains": described,
        "importance": {column: 0.6 * (count > 1), "price": 0.4 * (count > 1)},
        "candidates": candidates,
        "notes": [],
    }


def _metrics(count=6, column="site", value="a"):
    history = [
        {"epoch": float(e), "loss": 0.2 - e / 100, "valid_auc": 0.7 + e / 200, "valid_logloss": 0.2}
        for e in (1, 2, 3)
    ]
    sparsity = [[0.2 + sin(layer + 3 * i) / 20 for i in range(count)] for layer in range(3)]
    return {
        "mdctr": "0.1.0",
        "name": "ads",
        "run": "510a2c12775a",
        "model": "output/ads/runs/510a2c12775a/model",
        "network": {"tower": "adasparse", "sparsity": [0.15, 0.25]},
        "domains": _domains(count, column, value),
        "train": {
            "rows": 320_000,
            "rows_per_second": 41_000.0,
            "workers": 2,
            "device": "cpu",
            "best_epoch": 3,
            "history": history,
            "statistics": {"sparsity": sparsity},
            "sharded": {column: {"cut": "table_wise", "workers": [0]}},
        },
        "valid": _scores(count),
        "test": _scores(count),
        "data": {
            "rows": {"train": 320_000},
            "features": {column: {"null_rows": 0, "ids": 24}, "price": {"null_rows": 32_000}},
            "notes": [f'No value of "{column}" recurs often enough to learn from.'],
        },
        "seconds": {"scan": 0.02, "partition": 9.7, "train": 155.2},
    }


def _nightly(count=6, passed=False):
    metrics = _metrics(count)
    check = {"metric": "auc", "new": 0.70, "live": 0.701, "worse_by": 0.001, "allowed": 0.005}
    checks = [check | {"scope": f"domain {i}", "passed": True} for i in range(count)]
    checks[-1] |= {"passed": passed}
    reasons = [] if passed else [f"AUC fell in domain {count - 1}."]
    metrics["holdout"] = metrics.pop("test")
    metrics["night"] = {"date": "2026-03-04", "start": "warm", "notes": ["One day is missing."]}
    metrics["gate"] = {"passed": passed, "reasons": reasons, "rows": 9000, "checks": checks}
    return metrics


def _cell(partition, tower, gain, p_value):
    values = [0.72 + gain + noise for noise in (-0.001, 0, 0.001)]
    figures = {"mean": 0.72 + gain, "spread": 0.001, "values": values}
    return {
        "partition": partition,
        "tower": tower,
        "domains": [1, 1, 1] if partition == "none" else [6, 7, 6],
        **dict.fromkeys(("auc", "logloss", "valid_auc"), figures),
        "gain": gain,
        "p_value": p_value,
    }


@pytest.fixture
def metrics_of():
    return _metrics


@pytest.fixture
def nightly_of():
    return _nightly


@pytest.fixture
def comparison():
    return _comparison()


def _comparison():
    cells = [
        _cell("none", "mlp", 0.0, None),
        _cell("random", "star", -0.005, 0.01),
        _cell("mmc", "star", 0.002, 0.4),
        _cell("transfer", "star", 0.011, 0.0002),
        _cell("transfer", "adasparse", 0.004, None),
    ]
    verdict = "STAR on the transfer metric's domains beats the MLP."
    about = {"name": "ads", "seeds": [0, 1, 2], "rows": 40_000, "notes": ["Three seeds are few."]}
    return about | {"verdict": verdict, "cells": cells}
