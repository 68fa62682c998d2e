"""The large tables in TorchRec: its plan for them, and the batches that it takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError
from torchrec.distributed.types import ShardingPlan
from torchrec.streamable import Pipelineable

from pipeline.errors import UserError
from pipeline.features.encoded import Encoded
from pipeline.features.kinds import grouped
from pipeline.models.network import as_tensors
from pipeline.models.spec import ModelSpec, TableSpec
from pipeline.training.placement import column_shards
from pipeline.training.tables import EPSILON

ROW_WISE_BYTES = 4 << 30  # on GPUs, a table whose column shards would be larger is cut by rows
MODULE = "sharded"  # the attribute that holds the tables, in the module that is distributed


@dataclass
class Batch(Pipelineable):
    """One worker's part of a step."""

    sparse: KeyedJaggedTensor | None  # the slots in sharded tables
    dense: dict[str, Tensor]

    def to(self, device: torch.device, non_blocking: bool = False) -> Batch:
        if device.type == "cpu":
            return self

        def moved(part: Any) -> Any:  # from pinned memory the copy overlaps the step before
            return part.pin_memory().to(device, non_blocking=non_blocking)

        dense = {name: moved(tensor) for name, tensor in self.dense.items()}
        return Batch(self.sparse and moved(self.sparse), dense)

    def record_stream(self, stream: torch.Stream) -> None:
        for part in [*self.dense.values(), *([self.sparse] if self.sparse else [])]:
            part.record_stream(stream)


class ShardedTables:
    """Those of a model's tables that are too large to replicate."""

    def __init__(self, spec: ModelSpec) -> None:
        cuts = {table: column_shards(table, spec.settings.replicate_rows) for table in spec.tables}
        self.cuts = {table: shards for table, shards in cuts.items() if shards}
        self.replicated = [table for table, shards in cuts.items() if not shards]
        self._features = {name: _alias(name) for table in self.cuts for name in table.features}
        self._groups = grouped(spec.features)

    def collection(self) -> EmbeddingBagCollection | None:
        configs = [
            EmbeddingBagConfig(
                name=_alias(table.name),
                feature_names=[*map(_alias, table.features)],
                num_embeddings=table.rows,
                embedding_dim=table.dim,
                weight_init_min=0.0,
                weight_init_max=0.0,
            )
            for table in self.cuts
        ]
        return EmbeddingBagCollection(configs, device=torch.device("meta")) if configs else None

    def batch(self, rows: Encoded) -> Batch:
        if not self.cuts:
            return Batch(None, as_tensors(rows))
        every = (found for group in self._groups for found in group.slots(rows))
        sharded = (found for found in every if found[0].name in self._features)
        features, slots, lengths = zip(*sharded, strict=True)
        sparse = KeyedJaggedTensor(
            keys=[self._features[feature.name] for feature in features],
            values=torch.from_numpy(np.concatenate(slots, dtype=np.int64)),
            lengths=torch.from_numpy(np.concatenate(lengths)),
            stride=len(rows),
            length_per_key=[len(part) for part in slots],
        )
        return Batch(sparse, as_tensors(rows))

    def by_feature(self, found: KeyedTensor | None) -> dict[str, Tensor]:
        by_alias = {} if found is None else found.to_dict()
        return {name: by_alias[alias] for name, alias in self._features.items()}

    def plan(self, module: nn.Module, topology: Topology, batch_size: int) -> ShardingPlan:
        """The size rule says how each table is cut, and TorchRec's planner where the parts go."""
        constraints = {}
        for table, shards in self.cuts.items():
            kind = "table_wise" if shards == 1 else "column_wise"
            if topology.compute_device == "cuda" and table.bytes > shards * ROW_WISE_BYTES:
                kind = "row_wise"
            constraints[_alias(table.name)] = ParameterConstraints(
                sharding_types=[kind], compute_kernels=["fused"], min_partition=table.dim // shards
            )
        if not constraints:
            return ShardingPlan({})
        planner = EmbeddingShardingPlanner(
            topology,
            batch_size,
            storage_reservation=FixedPercentageStorageReservation(0.1),
            constraints=constraints,
            stats=[],
        )
        try:
            return planner.plan(module, [_sharder(0)])
        except PlannerError:
            size = sum(table.bytes for table in self.cuts)
            raise UserError(
                f"{size / 1e9:.1f} GB of embeddings do not fit on {topology.world_size} workers. "
                "Add workers, or lower features.max_ids or model.embedding_dim."
            ) from None

    def placed(self, plan: ShardingPlan) -> dict[str, Any]:
        """TorchRec's `ParameterSharding` of each table."""
        by_alias: Any = plan.get_plan_for_module(MODULE)
        return {table.name: by_alias[_alias(table.name)] for table in self.cuts}

    def distribute(
        self, module: nn.Module, batch_size: int, learning_rate: float, device: torch.device
    ) -> DistributedModelParallel:
        topology = _topology(device)
        plans = [self.plan(module, topology, batch_size)]  # on every worker, so that all fail alike
        dist.broadcast_object_list(plans)
        devices: list[str | None] = [None] * topology.world_size
        dist.all_gather_object(devices, str(device))
        # The planner takes every node to hold as many workers, which Ray does not promise.
        for table in self.placed(plans[0]).values():
            for rank, shard in zip(table.ranks, table.sharding_spec.shards, strict=True):
                shard.placement = type(shard.placement)(f"rank:{rank}/{devices[rank]}")
        return DistributedModelParallel(
            module,
            device=device,
            plan=plans[0],
            sharders=[_sharder(learning_rate)],
            init_data_parallel=topology.world_size > 1,
        )

    def local_shards(
        self, model: DistributedModelParallel
    ) -> Iterator[tuple[TableSpec, list[int], Tensor, Tensor]]:
        """This worker's: the table, the first row and column, the weights and Adagrad's sums."""
        weights, states = model.state_dict(), model.fused_optimizer.state_dict()["state"]
        for table in self.cuts:
            alias = _alias(table.name)
            key = f"{MODULE}.embedding_bags.{alias}.weight"
            if shards := _in_order(weights[key]):
                sums = _in_order(states[key][f"{alias}.momentum1"])
                for shard, own in zip(shards, sums, strict=True):
                    yield table, shard.metadata.shard_offsets, shard.tensor.detach(), own.tensor


class SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: object, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return SumOverWorkers.forward(context, gradients[0])


def _alias(name: str) -> str:
    """TorchRec makes attributes and dotted paths of names, and a column's may hold anything."""
    return f"x{name.encode().hex()}"


def _sharder(learning_rate: float) -> EmbeddingBagCollectionSharder:
    optimizer = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": learning_rate}
    return EmbeddingBagCollectionSharder(fused_params=optimizer | {"eps": EPSILON})


def _in_order(sharded: Any) -> list[Any]:
    return sorted(sharded.local_shards(), key=lambda shard: shard.metadata.shard_offsets)


def _topology(device: torch.device) -> Topology:
    workers = dist.get_world_size()
    local, on_gpu = get_local_size(workers), device.type == "cuda"
    return Topology(
        world_size=workers,
        compute_device=device.type,
        local_world_size=local,
        hbm_cap=torch.cuda.get_device_properties(device).total_memory if on_gpu else None,
        ddr_cap=psutil.virtual_memory().total // local,
    )
