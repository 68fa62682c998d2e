import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Model, UserError
from pipeline.commands.predict import predict_logs
from pipeline.data import synthetic

ROWS = synthetic.generate(synthetic.DESIGNS["demo"], 5_000, part=7)


@pytest.fixture(scope="module")
def model(finished):
    return Model.load(finished["model"])


@pytest.fixture
def predict(finished, tmp_path):
    def predict(*tables, score="score"):
        for number, table in enumerate(tables):
            (tmp_path / "in" / f"part={number}").mkdir(parents=True, exist_ok=True)
            pq.write_table(table, tmp_path / "in" / f"part={number}" / "rows")
        predict_logs(
            finished["model"], [str(tmp_path / "in")], str(tmp_path / "out"), score, "domain"
        )
        return pq.read_table(tmp_path / "out")

    return predict


def as_another_writer_has_it(rows):
    casts = {"user_id": pa.string(), "ad_id": pa.float64(), "site": pa.large_binary()}
    columns = {
        name.upper(): rows[name].cast(casts.get(name, rows[name].type))
        for name in rows.column_names
    }
    return pa.table(dict(reversed(columns.items())))


def test_every_kind_of_table_gets_the_same_scores(model):
    expected = model.predict(ROWS)
    assert expected.std() > 0.005
    for kind in (ROWS.to_pandas(), ROWS.to_pydict(), as_another_writer_has_it(ROWS)):
        np.testing.assert_array_equal(model.predict(kind), expected)
    np.testing.assert_allclose(model.predict(ROWS[:1]), expected[:1], atol=1e-6)
    assert len(model.predict(ROWS[:0])) == 0


def test_unseen_ids_nulls_and_extremes_get_sensible_scores(model):
    usual = model.predict(ROWS).mean()
    unseen = ROWS.to_pydict() | {"user_id": [f"new-{n}" for n in range(len(ROWS))]}
    assert model.predict(unseen).mean() == pytest.approx(usual, rel=0.2)
    strange = {name: [None] * 3 for name in model.columns}
    strange |= {"price": [np.inf, -1e308, np.nan], "site": ["elsewhere", None, ""]}
    assert ((model.predict(strange) > 1e-3) & (model.predict(strange) < 0.5)).all()
    assert len(model.predict_domain(strange)) == 3


def test_scoring_needs_neither_ray_nor_torchrec(finished, settings):
    code = (
        "import sys, pipeline; m = pipeline.Model.load(sys.argv[1]); "
        "m.predict({c: [None] for c in m.columns}); print({'ray', 'torchrec'} & set(sys.modules))"
    )
    published = f"{settings['output']}/ads"
    assert subprocess.check_output([sys.executable, "-c", code, published], text=True) == "set()\n"


def test_batch_prediction_keeps_every_row_and_column(predict, model, tmp_path):
    written = predict(ROWS[:3_000], ROWS[3_000:])
    assert written.column_names == [*ROWS.column_names, "part", "score", "domain"]
    assert written.select(ROWS.column_names).to_pylist() == ROWS.to_pylist()
    np.testing.assert_allclose(written["score"], model.predict(ROWS), atol=1e-6)
    np.testing.assert_array_equal(written["domain"], model.predict_domain(ROWS))
    assert {file.name for file in (tmp_path / "out").glob("[!p]*")} == {"_SUCCESS"}


def test_files_that_differ_in_types_score_as_the_clean_log(predict, model):
    written = predict(ROWS[:3_000], as_another_writer_has_it(ROWS[3_000:]))
    np.testing.assert_allclose(written["score"], model.predict(ROWS), atol=1e-6)


def test_a_folder_with_files_is_left_alone(predict, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "mine.txt").write_text("mine")
    with pytest.raises(UserError, match="already holds files"):
        predict(ROWS)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["mine.txt"]


def test_a_column_named_score_needs_another_name(predict):
    taken = ROWS.append_column("Score", ROWS["price"])
    with pytest.raises(UserError, match=r'"Score".*--score-column predicted_score'):
        predict(taken)
    assert predict(taken, score="p")["Score"].equals(ROWS["price"])


def test_a_missing_feature_is_refused(predict, model):
    renamed = ROWS.rename_columns({"ad_id": "adid"})
    for attempt in (predict, model.predict):
        with pytest.raises(UserError, match=r'"ad_id".*Did you mean "adid"'):
            attempt(renamed)


def test_a_fault_found_half_way_leaves_the_folder_free(predict, tmp_path):
    with pytest.raises(UserError, match=r"part=1/rows.*price"):
        predict(ROWS, ROWS.drop_columns("price").append_column("price", ROWS["site"]))
    assert predict(ROWS, ROWS).num_rows == 2 * len(ROWS)


def test_a_model_of_a_later_format_or_without_its_manifest_is_refused(finished, tmp_path):
    with pytest.raises(UserError, match="no finished model"):
        Model.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="Upgrade mdctr"):
        Model.load(tmp_path)
