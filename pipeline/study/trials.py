"""Each way to partition, tried with one learner. Every choice is made on training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import StratifiedKFold

from pipeline import progress
from pipeline.domains.discover import partitions_by_count
from pipeline.study import feda, mdr
from pipeline.study.corpus import Corpus

FOLDS = 5
RANDOM_DRAWS = 10
COUNTS = (2, 4, 8, 16, 32, 64, 128)

Split = tuple[np.ndarray, np.ndarray]  # the rows to fit on, and the rows to score


@dataclass(frozen=True)
class Learner:
    fit: Callable[[sparse.csr_array, np.ndarray, float], np.ndarray]
    settings: tuple[float, ...]


LEARNERS = {"FEDA": Learner(feda.fit, feda.COSTS), "MDR": Learner(mdr.fit, mdr.CONFIDENCES)}


@dataclass(frozen=True)
class Outcome:
    correct: np.ndarray  # [test rows]: 0 or 1, or a mean over draws
    domains: int
    setting: float
    details: dict[str, Any] = field(default_factory=dict)


def folds(corpus: Corpus, count: int = FOLDS) -> list[Split]:
    labels = corpus.labels[: corpus.training_rows]
    return list(StratifiedKFold(count).split(labels, labels))


def final(corpus: Corpus) -> Split:
    return np.arange(corpus.training_rows), np.arange(corpus.training_rows, len(corpus.labels))


def learned_domains(corpus: Corpus, metric: str, loss: str, seed: int) -> np.ndarray:
    """Each row's domain: [the folds and then the final split, counts, rows].

    The metric is learned again for each fold, so that it never sees the rows that score it.
    """
    features, metadata = corpus.roles.features, corpus.roles.metadata
    found: list[list[np.ndarray]] = []
    for fitted, _ in [*folds(corpus), final(corpus)]:
        progress.update(f"learning the {metric} metric, {len(found) + 1} of {FOLDS + 1}")
        rows = corpus.table.take(fitted)
        made = partitions_by_count(rows, features, metadata, metric, list(COUNTS), seed, loss)
        found.append([partition.assign(corpus.table) for partition in made])
    return np.array(found)


class Trials:
    def __init__(self, corpus: Corpus, learner: Learner) -> None:
        self._corpus, self._learner = corpus, learner
        self._folds, self._final = folds(corpus), final(corpus)

    def tuned(self, attributes: Sequence[np.ndarray]) -> Outcome:
        """Given domains, with the learner's setting chosen by cross-validation."""
        x = feda.augment(self._corpus.x, np.array(attributes))

        def validated(setting: float) -> float:
            progress.update(f"cross-validating the setting {setting:g}")
            return float(np.mean([self._correct(x, fold, setting).mean() for fold in self._folds]))

        setting = max(self._learner.settings, key=validated)
        count = sum(map(self._count, attributes)) or 1
        return Outcome(self._correct(x, self._final, setting), count, setting)

    def one_best(self, setting: float) -> Outcome:
        """The categorical column that does best when half the training rows score the rest."""
        attributes, halves = self._corpus.attributes, folds(self._corpus, 2)[0]
        categorical = [name for name in attributes if name in self._corpus.roles.metadata.ids]
        column = max(
            categorical or attributes,
            key=lambda name: self._partitioned(attributes[name], halves, setting).mean(),
        )
        return replace(self.tuned([attributes[column]]), details={"column": column})

    def random(self, count: int, setting: float, seed: int) -> Outcome:
        shape = RANDOM_DRAWS, len(self._corpus.labels)
        draws = np.random.default_rng([seed, 1]).integers(count, size=shape)
        correct = [self._partitioned(domains, self._final, setting) for domains in draws]
        return Outcome(np.mean(correct, axis=0), count, setting)

    def learned(self, domains: np.ndarray, setting: float) -> Outcome:
        """The result of `learned_domains`, at the count that cross-validates best."""
        curve, tested = [], []
        for count, (*by_fold, whole) in zip(COUNTS, domains.swapaxes(0, 1), strict=True):
            progress.update(f"cross-validating {count} domains")
            pairs = zip(by_fold, self._folds, strict=True)
            validated = np.mean([self._partitioned(*pair, setting).mean() for pair in pairs])
            tested.append(self._partitioned(whole, self._final, setting))
            scores = {"validated": float(validated), "accuracy": float(tested[-1].mean())}
            curve.append({"count": count, "domains": self._count(whole), **scores})
        best = int(np.argmax([point["validated"] for point in curve]))
        details = {"count": COUNTS[best], "curve": curve}
        return Outcome(tested[best], self._count(domains[-1, best]), setting, details)

    def _count(self, domains: np.ndarray) -> int:
        return len(np.unique(domains[: self._corpus.training_rows]))

    def _partitioned(self, domains: np.ndarray, split: Split, setting: float) -> np.ndarray:
        return self._correct(feda.augment(self._corpus.x, domains[None]), split, setting)

    def _correct(self, x: sparse.csr_array, split: Split, setting: float) -> np.ndarray:
        (fitted, scored), labels = split, self._corpus.labels
        weights = self._learner.fit(x[fitted], labels[fitted], setting)
        return ((x[scored] @ weights > 0) == labels[scored]).astype(float)
