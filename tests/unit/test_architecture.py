"""The import graph is layered and acyclic, and module names are unambiguous."""

import ast
import functools
import graphlib
import tomllib
from collections import defaultdict

import pytest

from helpers import ROOT
from viewlab.datasets import limits

PACKAGE = ROOT / "core" / "viewlab"
# Each layer may import only the layers before it.
LAYERS = [
    *("errors", "settings", "text", "system", "storage", "datasets", "corruptions"),
    *("preprocessing", "nn", "audit", "analysis", "models", "runs", "execution", "studies"),
    *("reporting", "ui", "cli"),
]
# These name the same role in each package that has them.
ROLE_NAMES = {"api", "base", "settings", "network", "training", "inference", "estimator"}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@functools.cache
def list_imports(module):
    """Return the modules that `module` imports, also in functions and under `TYPE_CHECKING`."""
    imports = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            imports.update(name if name in MODULES else node.module for name in names)
    return imports


def get_layer(module):
    return module.split(".")[1]


def test_every_top_level_name_is_a_layer():
    assert {get_layer(module) for module in MODULES if module != "viewlab"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    allowed_layers = set(LAYERS[: LAYERS.index(layer) + 1])
    for module in (name for name in MODULES if name != "viewlab" and get_layer(name) == layer):
        imports = list_imports(module)
        assert {get_layer(x) for x in imports if x.startswith("viewlab.")} <= allowed_layers, module
        if layer != "ui" and module != "viewlab.cli.serve_command":
            assert not any(name.startswith("streamlit") for name in imports), module


def test_modules_have_no_import_cycle():
    graph = {module: list_imports(module) & MODULES.keys() for module in MODULES}
    # `static_order` raises a `CycleError` that lists the modules of a cycle.
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_module_names_are_unique():
    modules_by_name = defaultdict(list)
    for module in MODULES:
        modules_by_name[module.rpartition(".")[2]].append(module)
    assert {
        name: modules
        for name, modules in modules_by_name.items()
        if len(modules) > 1 and name not in ROLE_NAMES | {"__main__"}
    } == {}


def test_streamlit_has_the_documented_upload_limit():
    config = tomllib.loads((ROOT / ".streamlit" / "config.toml").read_text())
    assert config["server"]["maxUploadSize"] << 20 == limits.MAX_UPLOAD_BYTES
