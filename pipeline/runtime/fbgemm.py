"""TorchRec's kernels come in a CPU build and a CUDA build, which share one folder."""

import ctypes
import json
import shlex
import socket
import sys
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path

from pipeline.errors import RunError

FBGEMM, TORCH = "1.9.0", "2.14.1"  # each release of FBGEMM is compiled against one of torch
_BUILD_LABEL = "docs/target.default.json.py"


def require_fbgemm(use_gpu: bool) -> None:
    """Checks the installed build by its files, which is quick and needs no torch."""
    spec = util.find_spec("fbgemm_gpu")
    if not (spec and spec.origin):
        raise _refusal("FBGEMM, which TorchRec needs, is not installed", use_gpu)
    try:
        label = json.loads((Path(spec.origin).parent / _BUILD_LABEL).read_text())
    except OSError, ValueError:
        raise _refusal("FBGEMM's files are damaged, or of an old release", use_gpu) from None
    is_cuda = label["variant"] == "cuda"
    if _series(label["version"]) != _series(FBGEMM):
        raise _refusal(f"FBGEMM {label['version']} is not built for torch {TORCH}", use_gpu)
    if is_cuda and not _has_driver():
        problem = "FBGEMM is its CUDA build, which cannot load without an NVIDIA driver"
        raise _refusal(problem, use_gpu)
    if use_gpu and not is_cuda:
        raise _refusal("FBGEMM is its CPU build, which cannot train on GPUs", use_gpu)


def load_fbgemm(use_gpu: bool) -> None:
    """Whatever keeps the kernels from loading is a RunError, which is not retried."""
    require_fbgemm(use_gpu)
    if cause := _import_failure():
        torch = metadata.version("torch")
        problem = f"FBGEMM cannot load beside torch {torch} ({cause})"
        raise _refusal(problem, use_gpu, is_torch_wrong=_series(torch) != _series(TORCH))


@cache  # a second attempt would meet what the first left half loaded, and blame that
def _import_failure() -> str | None:
    try:
        import_module("fbgemm_gpu")
    except Exception as error:
        return " ".join(str(error.__cause__ or error).split()) or type(error).__name__
    return None


def _refusal(problem: str, use_gpu: bool, is_torch_wrong: bool = False) -> RunError:
    build = f"fbgemm-gpu{'' if use_gpu else '-cpu'}=={FBGEMM}"
    cure = f"torch=={TORCH}" if is_torch_wrong else f"--force-reinstall --no-deps {build}"
    return RunError(
        f"On {socket.gethostname()}, {problem}. This cures it:\n"
        f"  {shlex.quote(sys.executable)} -m pip install {cure}"
    )


def _series(version: str) -> list[str]:
    return version.split(".")[:2]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
