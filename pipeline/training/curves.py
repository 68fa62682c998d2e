"""Training curves for TensorBoard."""

import tempfile
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from pipeline.storage import Location


def write_curves(file: Location, history: list[dict[str, Any]]) -> None:
    """Writes the whole event file, because object storage cannot append."""
    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for point in history:
                for name in ("loss", "valid_logloss", "valid_auc"):
                    if point[name] is not None:
                        writer.add_scalar(name, point[name], point["step"], point["at"])
        file.write_bytes(next(Path(folder).iterdir()).read_bytes())
