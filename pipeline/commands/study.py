"""The study of Wang, Xiong and Wang, "Automatic Domain Partitioning for Multi-Domain Learning"."""

from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text
from scipy import stats

from pipeline import __version__, progress, summary
from pipeline.job import Job
from pipeline.report.answer import SIGNIFICANCE
from pipeline.runfolder import model_root
from pipeline.storage import require_writable
from pipeline.study.corpus import Corpus
from pipeline.study.figure import accuracy_against_count
from pipeline.study.trials import LEARNERS, Outcome, Trials, learned_domains

METRICS = {"ADP": "mmc", "Transfer": "transfer"}
POOLED = "No domains"
MARKS = {"MAMD": "♯", "1-Best": "‡", "Random": "*", POOLED: "†"}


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


def show(result: dict[str, Any]) -> RenderableType:
    """The paper's Table 1, with the number of domains and the test against none."""
    lines: list[list[object]] = []
    for learner in LEARNERS:
        lines += [[]] * bool(lines)
        for row in (row for row in result["rows"] if row["learner"] == learner):
            column = f" ({row['column']})" if "column" in row else ""
            accuracy = f"{100 * row['accuracy']:.2f} {row['marks']}".rstrip()
            p_value = summary.figure(row["p_values"].get(POOLED), ".2g")
            name = f"{row['partition']}{column} + {learner}"
            lines.append([name, accuracy, row["domains"], p_value])
    headers = ["Partition + MDL", result["name"], "domains", "p against no domains"]
    key = ", ".join(f"{mark} {rival}" for rival, mark in MARKS.items())
    return Group(
        "",
        summary.table(headers, lines, left=headers[:2]),
        "",
        f"Accuracy in percent on {result['test_rows']:,} test rows. A learned partition is marked "
        f"where it is better (paired t-test, p < {SIGNIFICANCE}) than: {key}.",
        Text(f"Figure: {result['figure']}"),
    )
