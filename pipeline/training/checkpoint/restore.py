"""Moves state between a learner and its files: for a checkpoint, a resume and a warm start."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist

from pipeline.artifacts.model import ModelFiles
from pipeline.models.spec import first_rows
from pipeline.storage import Location
from pipeline.training.checkpoint.state import Block, Saved, block_key
from pipeline.training.checkpoint.store import Checkpoint, complete_checkpoints, discard
from pipeline.training.spec import WarmStart
from pipeline.training.step import TrainStep, View

ADAM_STEPS = 1_000  # that its mean of squared gradients spans


def snapshot(train_step: TrainStep) -> dict[str, np.ndarray]:
    """This worker's part of a checkpoint. On a CPU the arrays are the live weights."""
    return {
        block_key(view.name, view.row, view.column): np.atleast_1d(view.tensor.cpu().numpy())
        for view in train_step.views()
        if view.is_shard or dist.get_rank() == 0
    }


def restore(train_step: TrainStep, saved: Saved) -> None:
    """Whatever was not saved, such as rows that a table has gained, stays as it is."""
    for view in train_step.views():
        matrix = view.tensor.view(len(view.tensor) if view.tensor.ndim else 1, -1)
        rows = range(view.row, view.row + len(matrix))
        columns = range(view.column, view.column + matrix.shape[1])
        for region, values in saved.overlaps(view.name, rows, columns):
            matrix[region] = torch.tensor(values, device=matrix.device)


def warm_start(train_step: TrainStep, start: WarmStart) -> None:
    """Loads an exported model. Reassigned slots and new domains keep their starting values."""
    per_domain = {f"tower.{name}" for name in train_step.network.tower.per_domain()}
    fresh = []
    for view in train_step.views():
        owner = view.name.partition(".")[2]
        rows = start.new_domains if owner in per_domain else start.reassigned.get(owner, ())
        if view.tensor.ndim and len(rows):
            local = torch.tensor(rows, device=view.tensor.device) - view.row
            local = local[(local >= 0) & (local < len(view.tensor))]
            fresh.append((view.tensor, local, view.tensor[local]))
    saved = _training_state(ModelFiles.at(start.model))
    restore(train_step, saved)
    for view in train_step.views():
        kind, _, owner = view.name.partition(".")
        if kind == "accumulator":
            if view.name not in saved.blocks:
                _accumulate_adam(view, saved, owner)
            view.tensor.mul_(start.retention)  # or the tables would learn less every night
    for tensor, local, values in fresh:
        tensor[local] = values


@dataclass(frozen=True)
class Found:
    checkpoint: Checkpoint | None
    damaged: list[str]


def newest_usable(root: Location, device: torch.device) -> Found:
    """All workers check together. A checkpoint is of no use without the best one that it names."""
    rank, workers = dist.get_rank(), dist.get_world_size()
    listing = [complete_checkpoints(root) if rank == 0 else []]
    dist.broadcast_object_list(listing)
    by_name = {checkpoint.folder.name: checkpoint for checkpoint in listing[0]}
    damaged: list[str] = []
    for name, checkpoint in by_name.items():
        needed = {name, checkpoint.state["best"] or name}
        intact = all(one in by_name and by_name[one].is_intact(rank, workers) for one in needed)
        verdict = torch.tensor(int(intact), device=device)
        dist.all_reduce(verdict, dist.ReduceOp.MIN)
        if verdict.item():
            return Found(checkpoint, damaged)
        damaged.append(name)
        if rank == 0:
            discard(checkpoint.folder)
    return Found(None, damaged)


def _accumulate_adam(view: View, saved: Saved, table: str) -> None:
    """Formats 1 and 2 trained replicated tables by Adam. Its mean squares give Adagrad's sums."""
    (squares,), (steps,) = saved.blocks[f"exp_avg_sq.{table}"], saved.blocks[f"step.{table}"]
    remembered = min(steps.read(0, 1).item(), ADAM_STEPS)
    sums = squares.read(0, squares.shape[0]).mean(1)[view.row :][: len(view.tensor)] * remembered
    view.tensor[: len(sums)] = torch.from_numpy(sums)


def _training_state(model: ModelFiles) -> Saved:
    saved, starts = Saved([model.state], model.weight_name), first_rows(model.spec.tables)
    for table in model.spec.tables:
        block = Block(
            model.embeddings, "embeddings", (table.rows, table.dim), skip=starts[table.name]
        )
        for kind in ("weights", "average"):  # what is served is stored once
            saved.blocks.setdefault(f"{kind}.{table.key}", [block])
    return saved
