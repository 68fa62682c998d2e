"""Placing the long tail of a column's values, by rows that the sample lacks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score

from pipeline import Job, stages
from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Domains
from pipeline.data import synthetic
from pipeline.data.convert.canonical import canonical
from pipeline.data.inputs import open_inputs
from pipeline.domains.discover import discover, sum_over_table
from pipeline.domains.estimator import DomainPartitioner
from pipeline.domains.transfer.rare_values import likeliest_routes, shifted_likelihoods
from pipeline.metrics.formulas import log_loss, sigmoid
from pipeline.stages.partition import sum_over_log
from pipeline.storage import Location

LONG_TAIL = {"sites": 600, "site_skew": 1.0, "strength": 0.7, "click_rate": 0.2}


def from_a_sixth(log, over_log, **settings):
    sample = log.sample.take(np.arange(0, len(log.sample), 6)).drop_columns("sample_weight")
    sample = sample.append_column("sample_weight", [np.full(len(sample), 6.0)])
    settings = Domains(metric="transfer", **settings)
    return discover(sample, log.features, log.metadata, settings, 0, over_log=over_log)


@pytest.fixture(scope="module")
def tailed(planted):
    return planted("many_values", 180_000, **LONG_TAIL)


@pytest.fixture(scope="module")
def placed(tailed):
    return from_a_sixth(tailed, partial(sum_over_table, tailed.sample))


def test_the_whole_log_places_values_that_the_sample_cannot(tailed, placed):
    with_log, without = (
        adjusted_mutual_info_score(tailed.truth, found.partition.assign(tailed.sample))
        for found in (placed, from_a_sixth(tailed, None))
    )
    assert placed.partition.count == 3
    assert with_log > 0.9 > without + 0.1


def test_how_the_log_is_cut_into_tables_decides_nothing(tailed, placed):
    def in_parts(work):
        ends = [0, 0, 1, 5_000, 170_000, 180_000]
        return sum(work(tailed.sample[a:b]) for a, b in zip(ends[-2::-1], ends[::-1], strict=False))

    assert from_a_sixth(tailed, in_parts) == placed


def test_a_log_without_a_long_tail_is_not_read_again(demo):
    found = from_a_sixth(demo, lambda _: pytest.fail("the log was read"), count=6)
    assert "site" in found.partition.columns.ids


def test_a_log_that_the_sample_holds_whole_is_not_read_again(tailed):
    arguments = tailed.features, tailed.metadata, Domains(metric="transfer", count=3), 0
    found = discover(tailed.sample[:15_000], *arguments, over_log=lambda _: pytest.fail("read"))
    assert "site" in found.partition.columns.ids


@pytest.mark.slow
def test_values_are_placed_under_the_splits_of_another_column(planted):
    log = planted("demo", 360_000, **LONG_TAIL)
    partition = from_a_sixth(log, partial(sum_over_table, log.sample)).partition
    assert partition.count == 6
    assert adjusted_mutual_info_score(log.truth, partition.assign(log.sample)) > 0.95


@pytest.mark.slow
def test_the_estimator_places_values_by_all_its_rows():
    log = synthetic.generate(replace(synthetic.DESIGNS["many_values"], **LONG_TAIL), 180_000)
    model = DomainPartitioner(["site"], ["ad_category", "user_segment", "tags"], sample_rows=30_000)
    assert (
        adjusted_mutual_info_score(log["true_domain"], model.fit_predict(log, log["click"])) > 0.9
    )


@pytest.mark.slow
def test_the_stage_reads_each_training_row_once_on_ray(tmp_path, cluster):
    design = replace(synthetic.DESIGNS["many_values"], **LONG_TAIL)
    synthetic.write_log(Location.of(tmp_path / "logs"), 220_000, design)
    job = Job(
        name="ads",
        output=str(tmp_path / "output"),
        data={"train": str(tmp_path / "logs"), "label": "click"},
        features=synthetic.FEATURES,
        domains={"metadata": ["site"], "sample_rows": 30_000, "count": 3},
    )
    run, inputs = RunFolder(Location.of(tmp_path / "run")), open_inputs(job)
    logs = stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))
    counted = sum_over_log(logs, lambda rows: np.array([len(rows)]))
    assert counted.tolist() == [logs.profile.rows("train")]
    partition, fresh = stages.find_domains(logs, job).partition, synthetic.generate(design, 20_000)
    domains = partition.assign(canonical(fresh, partition.columns))
    assert adjusted_mutual_info_score(fresh["true_domain"], domains) > 0.9


def sums_of(logits, labels):
    p = sigmoid(logits)
    return np.stack([-log_loss(logits, labels), labels + 0 * p, p, p * (1 - p)], -1).sum(-2)


def test_four_sums_give_the_likelihood_at_other_click_rates():
    rng, shifts = np.random.default_rng(0), np.array([-1, -0.3, 0, 0.3, 1])
    logits, labels = rng.normal(-2.5, 0.8, 500), rng.random(500) < 0.1
    exact = [-log_loss(logits + shift, labels).sum() for shift in shifts]
    assert shifted_likelihoods(sums_of(logits, labels), shifts) == pytest.approx(exact, rel=0.005)


def test_a_values_own_click_rate_does_not_place_it_and_one_without_rows_follows_the_rest():
    rng = np.random.default_rng(0)
    truth, effects = (rng.random(200) < 0.8).astype(int), rng.normal(0, 0.6, (200, 2, 400))
    logits = effects + np.array([[-2.5], [-1.5]])
    own = logits[np.arange(200), truth] + rng.normal(0, 1, (200, 1))
    labels = own + rng.logistic(size=own.shape) > 0
    sums = np.vstack([sums_of(logits, labels[:, None]), np.zeros((1, 2, 4))])
    assert np.mean(sums[:-1, :, 0].argmax(1) == truth) < 0.9
    assert np.mean(likeliest_routes(sums)[:-1] == truth) > 0.98
    assert likeliest_routes(sums)[-1] == 1
