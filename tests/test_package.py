"""Package-level checks: import layers, import side effects, and a read-only installation."""

import ast
import os
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pymc_gibbs

PACKAGE = Path(pymc_gibbs.__file__).parent
# Each layer may import only the layers listed before it.
LAYERS = [
    "version",
    *("errors", "config", "kernels", "ir", "analysis", "codegen", "model", "frontend", "passes", "updates", "planner"),
    *("runtime", "plan", "steps", "explanation", "verification", "routing", "sampling", "__init__"),
]
MODULES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))


def get_layer(module):
    return module.split("/")[0].removesuffix(".py")


def iterate_imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_layers_import_only_earlier_layers():
    violations = [
        (module, parts[1])
        for module in MODULES
        for parts in iterate_imports(module)
        if parts[0] == "pymc_gibbs" and parts[1:] and LAYERS.index(parts[1]) > LAYERS.index(get_layer(module))
    ]
    assert not violations


def find_module(parts):
    """The file of the longest prefix of a dotted name in the package."""
    for length in range(len(parts), 0, -1):
        for candidate in ("/".join(parts[1:length]) + ".py", "/".join([*parts[1:length], "__init__.py"])):
            if candidate in MODULES:
                return candidate


def test_no_import_cycle():
    graph = {
        module: {find_module(parts) for parts in iterate_imports(module) if parts[0] == "pymc_gibbs"}
        for module in MODULES
    }
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("ir/expr.py") < order.index("sampling.py") < order.index("__init__.py")


def test_only_frontend_layer_imports_pytensor_ops():
    importers = {
        get_layer(module)
        for module in MODULES
        for parts in iterate_imports(module)
        if parts[0] == "pytensor" and parts[1:3] != ["compile", "mode"]
    }
    assert importers == {"frontend"}


def test_inner_layers_do_not_import_pymc():
    importers = {
        get_layer(module) for module in MODULES for parts in iterate_imports(module) if parts[0] in ("pymc", "pytensor")
    }
    assert "frontend" in importers and importers.isdisjoint(
        {"kernels", "ir", "analysis", "codegen", "model", "passes", "updates", "planner"}
    )


def run_python(code, **options):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


IMPORT_SCRIPT = """
import functools, logging, sys
import numpy, pymc, pytensor

def take_snapshot(modules):
    state = {"steps": list(pymc.STEP_METHODS), "config": str(pytensor.config), "errors": numpy.geterr()}
    state["logging"] = logging.getLogger("pymc").level, list(logging.getLogger("pymc").handlers)
    for module in modules:
        for name, value in vars(module).items():
            state[module.__name__, name] = id(value)
            if isinstance(value, type):
                state |= {(module.__name__, name, key): id(member) for key, member in vars(value).items()}
            elif type(value) is type(take_snapshot) and hasattr(value, "registry"):  # a dispatch table
                state[module.__name__, name, "registry"] = {k: v for k, v in value.registry.items() if is_gibbs(v)}
    return state

def is_gibbs(function):
    return getattr(function, "__module__", "").startswith("pymc_gibbs")

modules = [module for name, module in sys.modules.items() if name.split(".")[0] in ("pymc", "pytensor")]
before = take_snapshot(modules)
import pymc_gibbs
after = take_snapshot(modules)
print([key for key in before if before[key] != after[key]])
"""


def test_import_does_not_modify_pymc():
    assert run_python(IMPORT_SCRIPT, cwd=PACKAGE.parent).strip() == "[]"


SAMPLE_SCRIPT = """
import pymc as pm, pymc_gibbs as pg
with pm.Model():
    pm.Normal("b", 5, 1e-3)
    print(pg.__file__, round(float(pg.sample(quiet=True, random_seed=1).posterior["b"].mean())))
"""


@pytest.mark.parametrize("has_writable_cache", [True, False])
def test_read_only_installation_samples(tmp_path, has_writable_cache):
    """A regular file at each cache directory's path prevents its creation, even by root."""
    copy = shutil.copytree(PACKAGE, tmp_path / "pymc_gibbs", ignore=shutil.ignore_patterns("__pycache__"))
    for module in copy.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    cache_directory = tmp_path / "caches"
    cache_directory.mkdir()
    if not has_writable_cache:
        (cache_directory / "numba").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    files = set(copy.rglob("*"))
    output = run_python(SAMPLE_SCRIPT, cwd=tmp_path, env=environment | {"XDG_CACHE_HOME": str(cache_directory)})
    assert output.strip() == f"{copy / '__init__.py'} 5"
    assert set(copy.rglob("*")) == files
