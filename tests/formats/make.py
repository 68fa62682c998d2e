"""Writes a tiny model, checkpoint and run history in today's formats, for later releases to open.

Run it once for each release that changes a format, and never change the earlier folders:

    python -m tests.formats.make tests/formats/NAME
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from pipeline import Model
from pipeline.commands.retrain import retrain
from pipeline.config.loader import build_job
from pipeline.data import synthetic
from pipeline.storage import Location

PLACE = Path("/tmp/mdctr-formats")  # saved files name their locations, so this one is fixed
DESIGN = replace(synthetic.DESIGNS["thresholds"], users=60, click_rate=0.3)
SETTINGS = {
    "name": "ads",
    "output": str(PLACE),
    "data": {"train": str(PLACE / "logs"), "label": "click", "time": "shown_at"},
    "features": {"categorical": ["user_id", "ad_category", "tags"], "numeric": ["price"]},
    "domains": {"metadata": ["price", "device"]},
    "model": {"embedding_dim": 4, "layers": [4], "replicate_rows": 50},
    "train": {"workers": 2, "epochs": 1},
    "retrain": {"window_days": 1},
}

if __name__ == "__main__":
    shutil.rmtree(PLACE, ignore_errors=True)
    synthetic.write_log(Location.of(PLACE / "logs"), 20_000, DESIGN, days=1)
    night = retrain(build_job(SETTINGS, [], "formats"), synthetic.FIRST_DAY)
    folder = shutil.copytree(PLACE / "ads", Path(sys.argv[1]) / "ads")
    for file in (*folder.glob("runs/*/report.html"), *folder.glob("runs/*/tensorboard/*")):
        file.unlink()
    model = Model.load(night["model"])
    rows = synthetic.generate(DESIGN, 12, part=3).select(model.columns).to_pydict()
    expected = {
        "scores": model.predict(rows).tolist(),
        "domains": model.predict_domain(rows).tolist(),
    }
    (folder.parent / "expected.json").write_text(json.dumps({"rows": rows, **expected}))
    shutil.rmtree(PLACE)
