"""TorchRec's kernels come in a CPU build and a CUDA build, which share one folder."""

import ctypes
import json
import shlex
import sys
from importlib import metadata, util
from pathlib import Path

from pipeline.errors import RunError

_BUILD_LABEL = "docs/target.default.json.py"


def require_fbgemm(use_gpu: bool) -> None:
    """Checks the installed build by its files: loading the wrong one prints pages of errors."""
    spec = util.find_spec("fbgemm_gpu")
    label = Path(spec.origin).parent / _BUILD_LABEL if spec and spec.origin else None
    is_cuda = label is not None and json.loads(label.read_text())["variant"] == "cuda"
    if label is None:
        problem = "FBGEMM, which TorchRec needs, is not installed"
    elif is_cuda and not _has_driver():
        problem = "FBGEMM is its CUDA build, which cannot load without an NVIDIA driver"
    elif use_gpu and not is_cuda:
        problem = "FBGEMM is its CPU build, which cannot train on GPUs"
    else:
        return
    build = f"fbgemm-gpu{'' if use_gpu else '-cpu'}=={metadata.version('torchrec')}"
    raise RunError(
        f"{problem}. This cures it:\n"
        f"  {shlex.quote(sys.executable)} -m pip install --force-reinstall --no-deps {build}"
    )


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
