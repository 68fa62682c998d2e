"""The `mdctr` command. It stands outside the package, whose name users' own modules often have."""

import sys
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    found = find_spec("pipeline")  # which runs none of its code
    assert found
    folders = list(found.submodule_search_locations or [])
    if not any(Path(folder, "job.schema.json").exists() for folder in folders):
        print(
            f"mdctr: {folders[0] if folders else found.origin} hides mdctr's package, which is "
            "also named pipeline. Keep it off PYTHONPATH, and out of the --working-dir of "
            "`ray job submit`.",
            file=sys.stderr,
        )
        sys.exit(2)
    from pipeline.cli import app

    app.main()
