import io

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Group
from rich.table import Table

from pipeline import progress

HOSTILE = "a\x1b]0;title\x1b\\\x9b2J\u202eé"
SHOWN = r"a\x1b]0;title\x1b\\x9b2J\u202e" + "é"


def test_progress_and_results_spell_out_control_characters(monkeypatch):
    console = progress.PlainConsole(file=io.StringIO(), force_terminal=True, width=100)
    monkeypatch.setattr(progress, "console", console)
    with progress.stage("scan") as stage:
        stage.update(HOSTILE)
        stage.outcome = HOSTILE
    progress.note(HOSTILE)
    console.print(Group(f"{HOSTILE}\nnext line", Table(HOSTILE, width=80)))
    printed = console.file.getvalue()
    assert printed.count(SHOWN) >= 4
    assert "\nnext line" in printed
    assert not any(raw in printed for raw in ("\x1b]", "\x9b", "\u202e"))


def test_an_error_spells_out_control_characters_in_file_and_column_names(mdctr, tmp_path):
    pq.write_table(pa.table({"click\x1b[": [0, 1]}), tmp_path / HOSTILE)
    done = mdctr("init", tmp_path, "--label", "click")
    assert done.returncode == 2
    assert SHOWN in done.stderr
    assert r"click\x1b[" in done.stderr
    assert done.stderr.replace("\n", "").isprintable()
