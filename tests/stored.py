"""Real models and runs in today's formats, made in milliseconds from a stored checkpoint."""

from pathlib import Path

from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.registry import Entry, Registry
from pipeline.artifacts.run import model_root
from pipeline.storage import Location
from pipeline.storage.tensorfile import TensorFile
from pipeline.training.checkpoint.export import export
from pipeline.training.checkpoint.state import Saved
from pipeline.training.checkpoint.store import complete_checkpoints

(RUN,) = map(Location.of, (Path(__file__).parent / "formats").glob("0.2.0/ads/runs/*"))


def write_model(folder):
    old, (checkpoint,) = ModelFiles.open(RUN), complete_checkpoints(RUN / "checkpoints")
    parts = old.encoder(), old.partition, old.spec
    files = [
        TensorFile(file) for file in checkpoint.folder.children() if "safetensors" in file.name
    ]
    return export(Saved(files, old.weight_name), *parts, Location.of(folder), 1.0, old.lineage)


def night(job, day, action="publish"):
    """A finished nightly run, and its entry in the registry unless `action` is None."""
    registry, run = Registry(model_root(job)), f"2026-01-{day:02}-{'a' * 12}"
    write_model(registry.run_folder(run) / "model")
    (registry.run_folder(run) / "metrics.json").write_bytes((RUN / "metrics.json").read_bytes())
    if action:
        registry.append(lambda _: Entry(action, run, run[:10]))
    return run
