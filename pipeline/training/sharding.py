"""The model as it trains: TorchRec's plan, and the module that the plan is applied to."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torch.nn import functional
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError
from torchrec.distributed.types import ShardingPlan

from pipeline.errors import UserError
from pipeline.models.network import EMBEDDING_SCALE, BagTensors, Network, pool
from pipeline.training.placement import Table
from pipeline.training.batch import Batch, Batcher

ROW_WISE_BYTES = 4 << 30  # on GPUs, a table whose column shards would be larger is cut by rows


class Replica(nn.Module):
    """All that every worker has a copy of: the small tables, as one matrix, and the network."""

    def __init__(self, tables: Sequence[Table], network: Network, dim: int) -> None:
        super().__init__()
        self.batcher = Batcher(tables)
        self.network = network
        rows = self.batcher.replicated_rows
        self.tables = nn.Parameter(torch.randn(rows, dim) * EMBEDDING_SCALE) if rows else None
        self.loss_scale = 1.0
        self.use_bf16 = False
        # Neighbouring replicated single ids are looked up together.
        together = groupby(tables, lambda t: (t.is_bag or t.column_shards) and t.name)
        self._runs = [list(run) for _, run in together]
        self._widths = [
            len(run) * dim for run in self._runs if not (run[0].is_bag or run[0].column_shards)
        ]

    def forward(
        self, dense: dict[str, Tensor], sharded: KeyedTensor | None
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the logits."""
        ids = self._embed(dense, sharded.to_dict() if sharded is not None else {})
        device = dense["label"].device.type
        with torch.autocast(device, torch.bfloat16, enabled=self.use_bf16 and self.training):
            logits = self.network(ids, dense["numbers"], dense["domain"], dense["real"])
        loss = functional.binary_cross_entropy_with_logits(
            logits, dense["label"], dense["weight"], reduction="sum"
        )
        return loss * self.loss_scale + self.network.tower.penalty(), logits.detach()

    def _embed(self, dense: dict[str, Tensor], sharded: dict[str, Tensor]) -> list[Tensor]:
        singles: list[Tensor] = []
        if self.tables is not None and self._widths:
            found = self.tables.index_select(0, dense["slots"].flatten())
            singles = [*found.view(len(dense["slots"]), -1).split(self._widths, dim=1)]
        ids = []
        for table, *_ in self._runs:
            name = table.name
            if table.column_shards:
                lengths = dense.get(f"{name}.lengths")
                ids.append(sharded[name] if lengths is None else sharded[name] / lengths[:, None])
            elif table.is_bag and self.tables is not None:
                bag = BagTensors(dense[f"{name}.slots"], dense[f"{name}.offsets"])
                ids.append(pool(self.tables, bag))
            else:
                ids.append(singles.pop(0))
        return ids


class Trainable(nn.Module):
    """Kept this small because TorchRec traces it to find the lookup that it can overlap."""

    def __init__(self, replica: Replica) -> None:
        super().__init__()
        self.replica = replica
        configs = [
            EmbeddingBagConfig(
                name=table.name,
                feature_names=[table.name],
                num_embeddings=table.rows,
                embedding_dim=table.dim,
                # Zeros are the same however the table is cut, and add no noise to rare ids.
                weight_init_min=0.0,
                weight_init_max=0.0,
            )
            for table in replica.batcher.sharded
        ]
        meta = torch.device("meta")
        self.sharded = EmbeddingBagCollection(configs, device=meta) if configs else None

    def forward(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        sharded = None if self.sharded is None else self.sharded(batch.sparse)
        return _untraced(self.replica, batch.dense, sharded)


@torch.fx.wrap
def _untraced(
    replica: Replica, dense: dict[str, Tensor], sharded: KeyedTensor | None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    loss, logits = replica(dense, sharded)
    return loss, (loss.detach(), logits)


def sharder(learning_rate: float) -> EmbeddingBagCollectionSharder:
    optimizer = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": learning_rate}
    return EmbeddingBagCollectionSharder(fused_params=optimizer | {"eps": 1e-12})


def plan_shards(module: Trainable, topology: Topology, batch_size: int) -> ShardingPlan:
    """The size rule says how each table is cut, and TorchRec's planner says where the parts go."""
    constraints = {}
    for table in module.replica.batcher.sharded:
        kind = "table_wise" if table.column_shards == 1 else "column_wise"
        if topology.compute_device == "cuda" and table.bytes > table.column_shards * ROW_WISE_BYTES:
            kind = "row_wise"
        constraints[table.name] = ParameterConstraints(
            sharding_types=[kind],
            compute_kernels=["fused"],
            min_partition=table.dim // table.column_shards,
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
        return planner.plan(module, [sharder(0)])
    except PlannerError:
        size = sum(table.bytes for table in module.replica.batcher.sharded)
        raise UserError(
            f"{size / 1e9:.1f} GB of embeddings do not fit on {topology.world_size} workers. "
            "Add workers, or lower features.max_ids or model.embedding_dim."
        ) from None


def distribute(
    module: Trainable, topology: Topology, batch_size: int, learning_rate: float, on: torch.device
) -> DistributedModelParallel:
    plans = [plan_shards(module, topology, batch_size)]  # on every worker, so that all fail alike
    dist.broadcast_object_list(plans)
    devices: list[str | None] = [None] * topology.world_size
    dist.all_gather_object(devices, str(on))
    _place_on(plans[0], devices)
    module.replica.to(on)
    return DistributedModelParallel(
        module,
        device=on,
        plan=plans[0],
        sharders=[sharder(learning_rate)],
        init_data_parallel=topology.world_size > 1,
    )


def _place_on(plan: ShardingPlan, devices: Sequence[str | None]) -> None:
    """The planner takes every node to hold as many workers, which Ray does not promise."""
    tables: Any = plan.get_plan_for_module("sharded") or {}
    for table in tables.values():
        for rank, shard in zip(table.ranks, table.sharding_spec.shards, strict=True):
            shard.placement = type(shard.placement)(f"rank:{rank}/{devices[rank]}")


class SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: object, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return SumOverWorkers.forward(context, gradients[0])
