import re
import subprocess
import sys
from html import unescape
from math import log

import pytest

from pipeline.report import answer, charts
from pipeline.report.page import comparison_page, run_page


def text_of(page):
    return " ".join(unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def test_the_answer_comes_first_and_says_what_was_measured(metrics_of):
    lead = text_of(run_page(metrics_of())).split("Fit is how well")[0]
    assert "0.7246 test AUC" in lead
    assert "6 domains" in lead
    assert "linear model’s cross-validated log loss by 4.44% (standard error 0.13%)" in lead
    assert "mdctr compare" in lead


@pytest.mark.parametrize(
    ("change", "tone", "words"),
    [
        ({"gain": 0.002}, "plain", "Not beyond noise"),
        ({"gain": -0.02}, "bad", "raised a linear model’s cross-validated log loss by 2.00%"),
        ({"count": 7}, "plain", "Not measured"),
        ({"method": "mmc"}, "plain", "Not measured"),
    ],
)
def test_no_gain_is_claimed_without_evidence(metrics_of, change, tone, words):
    domains = metrics_of()["domains"]
    domains["candidates"][-1] |= change
    claim = answer.whether_domains_helped(domains)
    assert claim.tone == tone
    assert words in claim.headline + claim.evidence


def test_a_column_is_not_credited_with_the_gain_of_another(metrics_of):
    domains = metrics_of(24)["domains"] | {"method": "column"}
    other = {"method": "column", "column": "hour", "count": 24, "gain": 0.1, "error": 0.001}
    domains["candidates"].insert(0, other)
    assert answer.chosen_candidate(domains)["column"] == "site"


def test_one_domain_shows_the_search_and_no_map(metrics_of):
    metrics = metrics_of(1)
    text = text_of(run_page(metrics))
    assert "None was worth it" in text and "Choice of count" in text
    assert "Map of the domains" not in text and "Which metadata mattered" not in text
    metrics["domains"] |= {"candidates": [], "importance": {}}
    text = text_of(run_page(metrics))
    assert "Not measured" in text and "Choice of count" not in text


def test_the_saving_is_against_the_entropy_of_the_click_rate():
    scores = {"click_rate": 0.5, "logloss": 0.75 * log(2)}
    assert answer.saving_over_constant(scores) == pytest.approx(0.25)


def test_null_figures_are_dashes_and_their_charts_are_left_out(metrics_of):
    metrics = metrics_of()
    for split in ("valid", "test"):
        metrics[split] |= {"auc": None, "gauc": None, "calibration": None, "click_rate": 0.0}
        metrics[split] |= {"by_domain": {"1": {"rows": 1, "auc": None}}, "calibration_curve": []}
    for entry in metrics["train"]["history"]:
        entry["valid_auc"] = None
    for domain in metrics["domains"]["domains"]:
        domain |= {"rule_fit": None, "position": [0, 0]}
    metrics["train"] |= {"rows_per_second": None, "best_epoch": None, "statistics": {}}
    text = text_of(run_page(metrics))
    assert "No AUC" in text and "GAUC - -" in text and "Learning: log loss" in text
    assert not re.search(r"None|\bnan\b|Learning: AUC|Map of|Sparsity", text)


@pytest.mark.parametrize("entries", [0, 1])
def test_a_history_too_short_for_a_line_still_renders(metrics_of, entries):
    metrics = metrics_of()
    del metrics["train"]["history"][entries:]
    assert ("Learning: AUC" in run_page(metrics)) == bool(entries)


def test_a_night_leads_with_the_gate_and_lists_failures_first(nightly_of):
    text = text_of(run_page(nightly_of(150)))
    assert text.index("held this model back. AUC fell in domain 149.") < text.index("held-out AUC")
    assert text.index("Domain 149, AUC") < text.index("Domain 0, AUC")
    assert "night of 2026-03-04, warm start" in text and "One day is missing." in text


def test_a_first_night_has_a_verdict_and_no_checks(nightly_of):
    metrics = nightly_of(passed=True)
    metrics["gate"]["checks"] = []
    text = text_of(run_page(metrics))
    assert "The gate passed" in text and "checks" not in text


def test_sparsity_has_a_dot_for_each_layer_and_domain():
    chart = charts.sparsity([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], [0.15, 0.25])
    hints = re.findall(r"<title>domain (\d): (\d+)", chart.svg)
    assert hints == list(zip("012012", ("10", "20", "30", "40", "50", "60"), strict=True))
    assert [series.name for series in chart.legend] == ["Target band", "Layer 1", "Layer 2"]


def test_the_map_keeps_distances_in_proportion(metrics_of):
    domains = metrics_of(3)["domains"]["domains"]
    for domain, position in zip(domains, ([0, 0], [3, 0], [0, 1]), strict=True):
        domain["position"] = position
    dots = re.findall(r'cx="([\d.]+)" cy="([\d.]+)"', charts.domain_map(domains).svg)
    (x, y), (right, _), (_, up) = [map(float, dot) for dot in dots]
    assert (right - x) / (y - up) == pytest.approx(3, rel=0.02)


def test_a_comparison_colours_only_significant_gains(comparison):
    page = comparison_page(comparison)
    assert text_of(page).index(comparison["verdict"]) < text_of(page).index("Test AUC")
    tones = {gain: tone for tone, gain in re.findall(r'class="pill (\w+)">([^<]+)', page)}
    assert tones == {
        "baseline": "plain",
        "-0.0050": "bad",
        "+0.0020": "plain",
        "+0.0110": "good",
        "+0.0040": "plain",
    }


def test_a_comparison_without_an_auc_has_tables_and_no_chart(comparison):
    for cell in comparison["cells"]:
        cell["auc"] = {"mean": None, "spread": None, "values": [None] * 3}
        cell |= {"gain": None, "p_value": None}
    text = text_of(comparison_page(comparison))
    assert "All figures" in text and "Every seed" not in text and "None" not in text


def test_the_same_figures_give_the_same_page(metrics_of):
    assert run_page(metrics_of()) == run_page(metrics_of())


def test_pages_import_no_heavy_library():
    code = "import sys, pipeline.report.page; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ray", "torch", "numpy", "pyarrow"} & set(loaded)


def test_a_domain_with_a_handful_of_clicks_shows_no_auc(metrics_of):
    metrics = metrics_of()
    assert "0.6010" in text_of(run_page(metrics))
    metrics["test"]["by_domain"]["1"] |= {"rows": 90, "click_rate": 0.05}
    assert "0.6010" not in text_of(run_page(metrics))
