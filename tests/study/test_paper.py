import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.console import Console
from scipy import stats

from pipeline.cli.tables import of_study
from pipeline.commands import study as paper
from pipeline.config.loader import build_job
from pipeline.errors import UserError
from pipeline.study import corpus, trials


def reviews(rows, seed):
    """The word "long" is praise for books and tools, and blame for films and games."""
    rng = np.random.default_rng(seed)
    category, labels = rng.integers(4, size=rows), rng.integers(2, size=rows)
    praised = labels ^ (rng.random(rows) < 0.1)
    texts = [
        f"{'long' if word else 'short'} w{a} w{b}"
        for word, a, b in zip(
            praised ^ (category > 1), *rng.integers(8, size=(2, rows)), strict=True
        )
    ]
    return {
        "label": labels,
        "text": texts,
        "category": np.array(["books", "tools", "films", "games"])[category],
        "state": rng.integers(3, size=rows),
        "price": rng.random(rows),
    }


def job_for(folder, train, test, *overrides):
    for name, columns in {"train": train, "test": test}.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    settings = {
        "name": "reviews",
        "output": str(folder / "output"),
        "data": {"label": "label"} | {n: str(folder / f"{n}.parquet") for n in ("train", "test")},
        "features": {"text": ["text"]},
        "domains": {"metadata": ["state", "category", "price"]},
    }
    return build_job(settings, overrides, "the test's job")


def small_study(job):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "COUNTS", (2, 4))
        return paper.study(job)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return small_study(job_for(tmp_path_factory.mktemp("study"), reviews(800, 0), reviews(400, 1)))


@pytest.mark.parametrize("learner", ["FEDA", "MDR"])
def test_planted_domains_win_and_are_marked(result, learner):
    rows = {row["partition"]: row for row in result["rows"] if row["learner"] == learner}
    assert list(rows) == ["ADP", "Transfer", "MAMD", "1-Best", "Random", "No domains"]
    assert rows["1-Best"]["column"] == "category"
    assert rows["Random"]["domains"] == rows["1-Best"]["domains"] == 4
    assert rows["MAMD"]["domains"] == 3 + 4 + 10
    assert max(rows[name]["accuracy"] for name in ("Random", "No domains")) < 0.6
    for name in ("ADP", "Transfer"):
        assert rows[name]["accuracy"] > 0.7
        assert rows[name]["marks"].endswith("*†")
        assert (
            rows[name]["count"] == max(rows[name]["curve"], key=lambda p: p["validated"])["count"]
        )


def test_test_labels_decide_nothing(result, tmp_path):
    test = reviews(400, 1)
    flipped = small_study(job_for(tmp_path, reviews(800, 0), test | {"label": 1 - test["label"]}))
    for before, after in zip(result["rows"], flipped["rows"], strict=True):
        assert after["accuracy"] == pytest.approx(1 - before["accuracy"])
        for choice in ("setting", "domains", "count", "column"):
            assert after.get(choice) == before.get(choice)


def test_test_rows_shape_neither_the_vocabulary_nor_the_bins(tmp_path):
    def training_matrix(test):
        job = job_for(tmp_path, reviews(800, 0), test, "features.numeric=[price]")
        return corpus.Corpus.read(job, seed=0).x[:800].toarray()

    odd = reviews(400, 1) | {"text": ["unseen words"] * 400, "price": np.full(400, 9.5)}
    assert np.array_equal(training_matrix(odd), training_matrix(reviews(400, 1)))


def test_the_result_and_its_figure_are_saved(result):
    figure = Path(result["figure"])
    assert json.loads(figure.with_name("study.json").read_text()) == result
    texts = set(ElementTree.parse(figure).getroot().itertext())
    assert {"FEDA", "MDR", "ADP", "Random", "test accuracy"} <= texts


def test_the_table_has_a_line_for_each_partition_and_learner(result):
    console = Console(width=100, record=True)
    console.print(of_study(result))
    lines = [" ".join(line.split()) for line in console.export_text().splitlines()]
    first = result["rows"][0]
    expected = f"ADP + FEDA {100 * first['accuracy']:.2f} {first['marks']}"
    assert any(line.startswith(expected) for line in lines)
    assert sum(" + FEDA" in line or " + MDR" in line for line in lines) == 12


def test_the_t_test_is_paired_over_rows():
    first, second = np.array([1.0, 1, 1, 0, 1, 1]), np.array([0.0, 1, 0, 0, 0.5, 1])
    t = np.mean(first - second) / stats.sem(first - second)
    assert paper.paired_p_value(first, second) == pytest.approx(2 * stats.t.sf(t, 5))
    assert paper.paired_p_value(first, first) == 1


@pytest.mark.parametrize(
    ("changes", "override", "message"),
    [
        ({}, "data.test=null", "fixed test set"),
        ({}, "domains.metadata=[]", "List some"),
        ({"state": [1] * 800}, "domains.metadata=[state]", '"state" is constant'),
        ({"label": [0] * 797 + [1] * 3}, "name=rare", "rarer label has 3 rows"),
    ],
)
def test_an_unfit_job_is_refused(tmp_path, changes, override, message):
    with pytest.raises(UserError, match=message):
        paper.study(job_for(tmp_path, reviews(800, 0) | changes, reviews(400, 1), override))


def test_too_many_rows_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"100,400 rows.*at most 100,000"):
        paper.study(job_for(tmp_path, reviews(corpus.MOST_ROWS, 0), reviews(400, 1)))
