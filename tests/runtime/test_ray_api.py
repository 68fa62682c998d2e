"""What mdctr uses of Ray: public and developer APIs, and in one module a few private names."""

import ast
import mmap
import pkgutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import ray

import pipeline
from pipeline.runtime import private_ray

PACKAGE = Path(pipeline.__file__).parent
PRIVATE_MODULE = Path(private_ray.__file__)
# Each private name, and what the private Ray does with it.
PRIVATE = {
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": "listen on loopback only",
    "ray._private.node.Node.start_api_server": "ask no cloud's metadata address",
    "ray._private.node.Node.start_monitor": "start no autoscaler",
    "ray._private.services.ConsolePopen": "keep its processes in one group",
    "ray._config.initialize": "ask for the token, if Ray was imported earlier",
    "ray._private.utils.estimate_available_memory": "size the object store",
    "ray._common.utils.get_system_memory": "keep to a container's memory",
    "ray.data._internal.execution.resource_manager.ResourceManager"
    ".GLOBAL_LIMITS_UPDATE_INTERVAL_S": "read with all cores from the start",
    "ray.train.torch.TorchTrainer._create_default_callbacks": "look for no dashboard",
    "ray.train.v2._internal.callbacks.placement_group_callback"
    ".PlacementGroupCleanerCallback": "look for no dashboard",
}
# In Ray's API reference, but without its mark.
DOCUMENTED = {"ray.ObjectRef", "ray.util.get_node_ip_address"}


def is_private(name):
    return any(part.startswith("_") or part == "v2" for part in name.split("."))


def imports(tree):
    """The full name behind each name that is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)


def names_from(package, file):
    """The full names, with their attributes, that a file uses of a package."""
    tree = ast.parse(file.read_text())
    imported = dict(imports(tree))
    names = set(imported.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported and rest.replace(".", "").isidentifier():
                names.add(f"{imported[first]}.{rest}")
    return {name for name in names if name.partition(".")[0] == package}


def is_api(name):
    found = pkgutil.resolve_name(name)
    mark = getattr(getattr(found, "_annotated_type", None), "value", None)
    is_marked = mark in ("PublicAPI", "DeveloperAPI") and found._annotated == found.__name__
    return not is_private(name) and (is_marked or isinstance(found, ModuleType))


def test_other_modules_use_only_public_and_developer_apis():
    files = set(PACKAGE.rglob("*.py")) - {PRIVATE_MODULE}
    used = {(name, file.name) for file in files for name in names_from("ray", file)}
    assert ("ray.data.read_datasource", "datasets.py") in used
    assert [use for use in sorted(used) if use[0] not in DOCUMENTED and not is_api(use[0])] == []


def test_the_package_mocks_nothing():
    assert [file.name for file in PACKAGE.rglob("*.py") if names_from("unittest", file)] == []


def test_every_private_name_in_use_is_listed():
    used = filter(is_private, names_from("ray", PRIVATE_MODULE))
    assert [name for name in used if not any(one.startswith(name) for one in PRIVATE)] == []


@pytest.mark.parametrize("name", PRIVATE)
def test_ray_still_has_the_private_name(name):
    try:
        pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        pytest.fail(
            f"Ray {ray.__version__} has no {name}, which {PRIVATE_MODULE.name} needs to "
            f"{PRIVATE[name]}."
        )


@pytest.mark.slow
@pytest.mark.skipif(not private_ray._can_fork_ray(), reason="workers import this Ray themselves")
def test_forks_of_the_fork_server_draw_different_ids():
    script = f"""import os, threading, ray, {", ".join(private_ray.PRELOADED)}
for _ in range(2):
    if not os.fork():
        thread = threading.Thread(target=lambda: print(ray.NodeID.from_random().hex(), flush=True))
        thread.start()
        thread.join()
        os._exit(0)
    os.wait()"""
    first, second = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert first != second, f"Ray {ray.__version__} cannot be imported before a fork"


def test_ray_still_knows_the_variables_that_are_set():
    """Ray ignores a variable that it does not know. Its C++ spells them without the prefix."""
    folder = Path(ray.__file__).parent
    files = [
        "_private/ray_constants.py",
        "_common/usage/usage_lib.py",
        "train/v2/_internal/constants.py",
        "core/src/ray/raylet/raylet",
    ]
    variables = private_ray.PRIVATE_ENVIRONMENT | private_ray._ONE_NODE
    unknown = {name for name in variables if name.startswith("RAY_")}
    for name in files:
        with open(folder / name) as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as content:
            unknown = {one for one in unknown if content.find(one[4:].encode()) < 0}
    assert not unknown, f"Ray {ray.__version__} no longer reads these"
