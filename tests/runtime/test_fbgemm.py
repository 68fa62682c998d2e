"""Kernels that cannot load give one message with its cure, and are not tried again."""

import json
import os
import shutil
import subprocess
import sys
from importlib import util
from pathlib import Path

import pytest

from pipeline.errors import RunError
from pipeline.runtime import fbgemm
from pipeline.training import start

CURE = "-m pip install --force-reinstall --no-deps fbgemm-gpu"


def label(version=fbgemm.FBGEMM, variant="cpu"):
    return json.dumps({"version": version, "variant": variant})


@pytest.mark.parametrize(
    ("text", "use_gpu", "problem"),
    [
        (label(variant="cuda"), False, "without an NVIDIA driver"),
        (label(), True, "cannot train on GPUs"),
        (label("1.8.0"), False, "1.8.0 is not built for torch"),
        (label("1.8.0", "cuda"), True, "1.8.0 is not built for torch"),
        ("", False, "damaged"),
    ],
)
def test_a_wrong_build_names_its_cure(tmp_path, monkeypatch, text, use_gpu, problem):
    (tmp_path / "build.json").write_text(text)
    monkeypatch.setattr(fbgemm, "_BUILD_LABEL", tmp_path / "build.json")
    monkeypatch.setattr(fbgemm, "_has_driver", lambda: use_gpu)
    with pytest.raises(RunError, match=problem) as refusal:
        fbgemm.require_fbgemm(use_gpu)
    assert str(refusal.value).endswith(f"{CURE}{'' if use_gpu else '-cpu'}=={fbgemm.FBGEMM}")


def test_beside_another_torch_the_cure_is_torch(monkeypatch):
    monkeypatch.setattr(fbgemm, "_import_failure", lambda: "undefined symbol")
    monkeypatch.setattr(fbgemm.metadata, "version", lambda name: "2.9.1")
    with pytest.raises(RunError, match=f"(?s)torch 2.9.1 .*pip install torch=={fbgemm.TORCH}$"):
        fbgemm.load_fbgemm(use_gpu=False)


def test_a_joined_cluster_s_nodes_are_checked_before_any_stage(cluster, job, monkeypatch):
    driver = os.getpid()

    def refuse(use_gpu):
        raise RunError(f"on a node: {os.getpid() != driver}")

    monkeypatch.setattr(start, "require_fbgemm", refuse)
    with pytest.raises(RunError) as refusal, start.start_workers(job().train, [], {}):
        pass
    assert str(refusal.value) == "on a node: True"


@pytest.mark.slow
def test_a_library_that_cannot_load_is_tried_once(tmp_path):
    real, copy = Path(util.find_spec("fbgemm_gpu").origin).parent, tmp_path / "site/fbgemm_gpu"
    shutil.copytree(real, copy, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    (copy / "fbgemm_gpu_config.so").write_bytes(bytes(4096))
    attempts = tmp_path / "attempts"
    count = f"with open({str(attempts)!r}, 'a') as file: file.write('.')\n"
    (copy / "__init__.py").write_text(count + (real / "__init__.py").read_text())
    path = os.pathsep.join([str(copy.parent), str(Path(__file__).parents[2])])
    done = subprocess.run(
        [sys.executable, "-m", "pipeline", "demo", "--rows=10000", "train.device=cpu"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    problem, cure = done.stderr.splitlines()[-2:]
    assert (done.returncode, attempts.read_text()) == (1, "."), done.stderr
    assert "FBGEMM cannot load" in problem and "invalid ELF header" in problem
    assert CURE in cure
