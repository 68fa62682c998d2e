from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline.data import synthetic
from pipeline.data.synthetic import DESIGNS, FEATURES, METADATA, Design, generate
from pipeline.storage import Location

DEMO = DESIGNS["demo"]


def test_rows_follow_from_the_seed_the_day_and_the_part():
    table = generate(DEMO, 500)
    assert table.equals(generate(DEMO, 500))
    others = generate(replace(DEMO, seed=1), 500), generate(DEMO, 500, 1), generate(DEMO, 500, 0, 1)
    assert not any(table["user_id"].equals(other["user_id"]) for other in others)


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_has_its_click_rate_its_domains_and_the_same_columns(name):
    design = DESIGNS[name]
    table = generate(design, 60_000)
    assert table["click"].to_numpy().mean() == pytest.approx(design.click_rate, rel=0.12)
    assert set(table["true_domain"].to_pylist()) == set(range(design.domains))
    features = {*FEATURES["categorical"], *FEATURES["numeric"]}
    assert set(table.column_names) == features | {"click", "shown_at", "true_domain"}
    assert set(METADATA) <= features


def test_a_design_can_be_any_function_of_the_metadata():
    table = generate(Design(lambda m: m.price > 30, domains=2), 1000)
    assert np.array_equal(table["true_domain"], table["price"].to_numpy() > 30)


def test_new_ids_arrive_at_the_given_rate():
    design = replace(DEMO, ads=1000, new_ids=0.1)
    first, later = (set(generate(design, 100_000, day)["ad_id"].to_pylist()) for day in (0, 2))
    assert len(later - first) / len(later) == pytest.approx(0.2, abs=0.04)


def test_a_log_is_written_as_dated_folders_of_bounded_files_in_time_order(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "FILE_ROWS", 200)
    synthetic.write_log(Location.of(tmp_path), 1001, days=2, first_day=date(2026, 3, 31))
    files = sorted(tmp_path.glob("date=*/part-*.parquet"))
    tables = [pq.read_table(file) for file in files]
    times = np.concatenate([table["shown_at"].to_numpy() for table in tables])
    assert len(times) == 1001
    assert np.array_equal(times, np.sort(times))
    for file, table in zip(files, tables, strict=True):
        assert len(table) <= 200
        assert b"synthetic" in table.schema.metadata
        assert (file.parent / "_SUCCESS").exists()
        assert {f"date={t.date()}" for t in table["shown_at"].to_pylist()} == {file.parent.name}


def test_writing_a_day_again_leaves_none_of_its_old_rows(tmp_path):
    for files in (9, 3):
        synthetic.write_day(Location.of(tmp_path), [generate(DEMO, 100)] * files, date(2026, 1, 1))
    assert len(pq.read_table(tmp_path)) == 300
