"""`mdctr predict` on a stored model: what it reports, and how it reads ids."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline import Model
from pipeline.commands.predict import predict_logs
from pipeline.data import synthetic
from pipeline.data.io import chunks
from pipeline.runtime import datasets
from tests.formats.make import DESIGN
from tests.inference.test_rows import RELEASE

pytestmark = pytest.mark.usefixtures("cluster")
FRAME = synthetic.generate(DESIGN, 4_000, part=3).to_pandas()


def predict(folder):
    return predict_logs(str(RELEASE / "ads"), [str(folder / "in")], str(folder / "out"), "p", "d")


def test_ids_that_were_floats_get_their_scores_and_no_note(tmp_path):
    FRAME.assign(user_id=FRAME.user_id.astype(float).astype(str)).to_parquet(tmp_path / "in")
    assert predict(tmp_path)["drift"] == []
    expected = Model.load(RELEASE / "ads").predict(FRAME)
    np.testing.assert_allclose(pq.read_table(tmp_path / "out")["p"], expected, atol=1e-6)


def test_a_resumed_command_reports_on_all_its_rows(tmp_path, monkeypatch, capsys):
    cents = np.where(np.arange(len(FRAME)) < 3_000, 100, 1)
    FRAME.assign(price=FRAME.price * cents).to_parquet(tmp_path / "in", row_group_size=1_000)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1_000)

    read_blocks, stream = datasets.read_blocks, datasets.stream

    def interrupted(*arguments):
        yield from stream(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(datasets, "read_blocks", lambda read, parts: read_blocks(read, parts[:3]))
        patch.setattr(datasets, "stream", interrupted)
        predict(tmp_path)
    assert len(list(tmp_path.glob("out/_temporary/*.parquet"))) == 3
    result = predict(tmp_path)
    (drift,) = result["drift"]
    assert (result["rows_compared"], drift["column"]) == (4_000, "price")
    assert drift["share"] == pytest.approx(0.75, abs=0.01)
    assert drift["note"] in capsys.readouterr().err
    assert {file.name for file in tmp_path.glob("out/[!p]*")} == {"_SUCCESS"}
