"""The study of Wang, Xiong and Wang, "Automatic Domain Partitioning for Multi-Domain Learning"."""

from typing import Any

import numpy as np
from scipy import stats

from pipeline import __version__, progress
from pipeline.artifacts.run import model_root
from pipeline.config.job import Job
from pipeline.report.answer import MARKS, POOLED, SIGNIFICANCE
from pipeline.storage import require_writable
from pipeline.study.corpus import Corpus
from pipeline.study.figure import accuracy_against_count
from pipeline.study.trials import LEARNERS, Outcome, Trials, learned_domains

METRICS = {"ADP": "mmc", "Transfer": "transfer"}


def study(job: Job, seed: int | None = None) -> dict[str, Any]:
    """Tries every partition with both learners, and saves the result and its figure."""
    seed = job.train.seed if seed is None else seed
    folder = model_root(job) / "study"
    with progress.stage("read") as stage:
        corpus = Corpus.read(job, seed)
        require_writable(folder)
        stage.outcome = f"{len(corpus.labels):,} rows, {corpus.x.shape[1] - 1:,} features"
    with progress.stage("partition"):
        loss = job.domains.loss
        learned = {name: learned_domains(corpus, one, loss, seed) for name, one in METRICS.items()}
    rows = []
    for name, learner in LEARNERS.items():
        with progress.stage(name):
            rows += _rows(name, _outcomes(Trials(corpus, learner), corpus, learned, seed))
    result = {
        "mdctr": __version__,
        "name": job.name,
        "seed": seed,
        "train_rows": corpus.training_rows,
        "test_rows": len(corpus.labels) - corpus.training_rows,
        "rows": rows,
        "notes": list(corpus.notes),
        "figure": str(folder / "accuracy.svg"),
    }
    for note in corpus.notes:
        progress.note(note)
    (folder / "accuracy.svg").write_bytes(accuracy_against_count(rows).encode())
    (folder / "study.json").write_json(result)
    return result


def _outcomes(
    trials: Trials, corpus: Corpus, learned: dict[str, np.ndarray], seed: int
) -> dict[str, Outcome]:
    """Every partition makes two copies of a row, so all of them take 1-Best's setting."""
    pooled = trials.tuned([])
    best = trials.one_best(pooled.setting)
    return {
        **{name: trials.learned(domains, best.setting) for name, domains in learned.items()},
        "MAMD": trials.tuned(list(corpus.attributes.values())),
        "1-Best": best,
        "Random": trials.random(best.domains, best.setting, seed),
        POOLED: pooled,
    }


def _rows(learner: str, outcomes: dict[str, Outcome]) -> list[dict[str, Any]]:
    rows = []
    for name, one in outcomes.items():
        rivals = {rival: outcomes[rival].correct for rival in MARKS if rival != name}
        p_values = {rival: paired_p_value(one.correct, other) for rival, other in rivals.items()}
        beaten = [
            rival
            for rival, other in rivals.items()
            if p_values[rival] < SIGNIFICANCE and one.correct.mean() > other.mean()
        ]
        rows.append(
            {
                "partition": name,
                "learner": learner,
                "accuracy": float(one.correct.mean()),
                "marks": "".join(MARKS[rival] for rival in beaten) if name in METRICS else "",
                "p_values": p_values,
                "domains": one.domains,
                "setting": one.setting,
                **one.details,
            }
        )
    return rows


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """A two-sided t-test over the test rows. Without variation there is no evidence either way."""
    if np.ptp(first - second) == 0:
        return 1.0
    return float(stats.ttest_rel(first, second).pvalue)
