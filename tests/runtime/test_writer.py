"""Stored columns pass through Ray Data's blocks unchanged."""

from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data.columns import Columns
from pipeline.data.io.listing import list_files
from pipeline.data.io.scan import scan
from pipeline.inference.writer import AddedColumns, PredictionWriter
from pipeline.storage import Location

pytestmark = pytest.mark.usefixtures("cluster")
ROWS = pa.table(
    {
        "x": [1.0, 2.0],
        "stored": pa.array(["a", None], pa.string_view()),
        "file": pa.array(["a", "b"]).dictionary_encode(),
        "nothing": pa.nulls(2),
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "nested": [{"a": [1, None]}, None],
        "money": [Decimal("1.10"), None],
        "uuid": pa.array([bytes(16), None], pa.uuid()),
    },
    metadata={"owner": "ads"},
)


@pytest.mark.parametrize(
    "tables", [[ROWS] * 12, [ROWS, pa.table({"x": [3], "nested": ["no common type"]}), ROWS]]
)
def test_columns_of_any_type_are_written_back(tables, tmp_path):
    files = [tmp_path / f"{number:02}.parquet" for number in range(len(tables))]
    for table, file in zip(tables, files, strict=True):
        pq.write_table(table, file)
    log = scan(list_files(list(map(str, files))))
    added = AddedColumns({"twice": "--name"}, Columns(numbers=("x",)), "model")
    writer = PredictionWriter.prepare(added, log, Location.of(tmp_path / "out"))
    counts = writer.write(
        log, lambda rows: ([2 * rows["number:x"].to_numpy()], Counter(rows=len(rows)))
    )
    assert counts == {"rows": log.rows}
    written = [pq.read_table(file) for file in sorted(tmp_path.glob("out/*.parquet"))]
    assert [row for table in written for row in table.to_pylist()] == [
        row | {"twice": 2 * row["x"]} for table in tables for row in table.to_pylist()
    ]
    assert written[0].schema.types[:-1] == pq.read_schema(files[0]).types
    assert written[0].schema.metadata[b"owner"] == b"ads"
