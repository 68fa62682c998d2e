"""The versions that pyproject.toml, the image's lock file, the README and the code each name."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.runtime.fbgemm import FBGEMM, TORCH

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LOCK = (ROOT / "k8s/requirements.txt").read_text()


def test_the_lock_holds_exact_versions_and_no_addresses():
    lines = [line for line in LOCK.splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[0-9a-z.]+", line)] == []
    assert "://" not in LOCK


def test_the_lock_meets_every_requirement_and_extra():
    locked = dict(re.findall(r"^(\S+)==(\S+)$", LOCK, re.MULTILINE))
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for required in map(Requirement, group):
            version = locked.get(canonicalize_name(required.name))
            assert version and version in required.specifier, f"{required}: run `make lock`"


def test_torch_torchrec_and_fbgemm_are_pinned_to_releases_built_for_each_other():
    import fbgemm_gpu

    torchrec = metadata.version("torchrec")
    pins = {f"torch=={TORCH}", f"torchrec=={torchrec}", f"fbgemm-gpu=={FBGEMM}"}
    assert pins <= set(PROJECT["dependencies"])
    assert f"fbgemm-gpu-cpu=={FBGEMM}\n" in (ROOT / "README.md").read_text()
    assert fbgemm_gpu.__version__ == FBGEMM
    assert torchrec.split(".")[:2] == FBGEMM.split(".")[:2]
    built_for = fbgemm_gpu._fbgemm_torch_compat_table[FBGEMM.rpartition(".")[0]]
    assert TORCH.startswith(f"{built_for}.")
