"""The process group of the Ray Train workers."""

import os
import uuid
from datetime import timedelta

import psutil
import torch.distributed as dist
from ray.train import get_context
from ray.train.collective import broadcast_from_rank_zero
from ray.util import get_node_ip_address

TIMEOUT = timedelta(minutes=30)


def join_process_group(use_gpu: bool, folder: str | None) -> None:
    """With a `folder`, workers meet through a file: torch's TCP store listens on all interfaces."""
    context = get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    as_torchrun = {  # TorchRec reads the topology from these
        "RANK": rank,
        "WORLD_SIZE": workers,
        "LOCAL_RANK": context.get_local_rank(),
        "LOCAL_WORLD_SIZE": context.get_local_world_size(),
        "NODE_RANK": context.get_node_rank(),
    }
    os.environ.update({name: str(value) for name, value in as_torchrun.items()})
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # a timeout ends the worker
    _use_rays_interface()
    dist.init_process_group(
        "nccl" if use_gpu else "gloo",
        store=_file_store(folder, workers) if folder else _tcp_store(rank),
        rank=rank,
        world_size=workers,
        timeout=TIMEOUT,
    )


def _file_store(folder: str, workers: int) -> dist.Store:
    return dist.FileStore(f"{folder}/{broadcast_from_rank_zero(uuid.uuid4().hex)}", workers)


def _tcp_store(rank: int) -> dist.Store:
    if rank:
        host, port = broadcast_from_rank_zero(None)
        return dist.TCPStore(host, port, timeout=TIMEOUT)
    host = get_node_ip_address()
    store = dist.TCPStore(host, 0, is_master=True, timeout=TIMEOUT, wait_for_workers=False)
    broadcast_from_rank_zero((host, store.port))
    return store


def _use_rays_interface() -> None:
    """Gloo would listen where a machine's name resolves, which on Debian and Ubuntu is loopback."""
    for interface, addresses in psutil.net_if_addrs().items():
        if get_node_ip_address() in (one.address for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
