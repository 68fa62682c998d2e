"""The export stage: the best checkpoint becomes a model, a few rows at a time."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline import __version__
from pipeline.artifacts.model import FORMAT, LINEAGE, MANIFEST, ModelFiles
from pipeline.domains.partition import Partition
from pipeline.features.encoder import Encoder
from pipeline.models.spec import ModelSpec
from pipeline.storage import Location
from pipeline.storage.checksums import checksums_of
from pipeline.storage.documents import with_checksum
from pipeline.storage.tensorfile import Streamed, TensorFile, row_ranges
from pipeline.training.checkpoint.state import Saved, block_key


def export(
    saved: Saved,
    encoder: Encoder,
    partition: Partition,
    spec: ModelSpec,
    folder: Location,
    negative_sampling_rate: float,
    lineage: dict[str, Any],
    statistics: dict[str, Any] | None = None,
) -> ModelFiles:
    """`lineage` records what the model has trained on, for the warm start that may follow."""
    manifest = {
        "format": FORMAT,
        "mdctr": __version__,
        "id": uuid.uuid4().hex,
        "features": [asdict(feature) for feature in spec.features],
        "tables": {table.name: table.rows for table in spec.tables},
        "tasks": [asdict(task) for task in spec.tasks],
        "network": spec.settings.model_dump(mode="json"),
        "negative_sampling_rate": negative_sampling_rate,
        "partition": partition.to_json(),
        "statistics": statistics,
    }
    model = ModelFiles(folder, manifest | {"files": {}})
    owners = [name.removeprefix("weights.") for name in saved.blocks if name.startswith("weights.")]
    served = {
        owner: f"average.{owner}" if f"average.{owner}" in saved.blocks else f"weights.{owner}"
        for owner in owners
    }
    tables = {served.pop(table.key): table.rows for table in spec.tables}
    dim = spec.settings.embedding_dim

    def embeddings() -> Iterator[np.ndarray]:
        for name, rows in tables.items():
            for start, stop in row_ranges(0, rows, dim):
                part = np.empty((stop - start, dim), np.float32)
                for region, values in saved.overlaps(name, range(start, stop), range(dim)):
                    part[region] = values
                yield part

    shape = (sum(tables.values()), dim)
    state = {
        block_key(name, block.row, block.column): block.streamed()
        for name, blocks in saved.blocks.items()
        for block in blocks
        if name not in tables
    }
    contents: list[tuple[TensorFile, Any]] = [
        (model.embeddings, {"embeddings": Streamed(shape, embeddings, np.dtype(np.float32))}),
        (model.dense, {owner: saved.blocks[name][0].streamed() for owner, name in served.items()}),
        (model.encoder_file, encoder.to_tensors()),
        (model.state, state),
    ]
    files = {file.location.name: file.write(tensors) for file, tensors in contents}
    text = json.dumps(lineage, indent=1).encode()
    (folder / LINEAGE).write_bytes(text)
    files[LINEAGE] = checksums_of([text])
    (folder / MANIFEST).create_json(with_checksum(manifest | {"files": files}))
    return ModelFiles.at(folder)
