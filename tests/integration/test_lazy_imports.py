"""Each kind of process imports only the libraries that it needs."""

import subprocess
import sys

import pytest

COMMAND_LINE = """
import viewlab.cli.main, viewlab.cli.parser
viewlab.cli.parser.build_parser()
"""
BARE_GPU_NODE = """
import viewlab as vl
data = vl.add_noise(vl.load("toy"))
vl.PDMF(epochs=1, pretrain_epochs=1).fit(data, data.labels)
assert type(vl.audit).__name__ == "function", "the package viewlab.audit shadows the function"
"""
WEB_PROCESS = """
import importlib, pkgutil, viewlab as vl, viewlab.ui, viewlab.reporting.html_report
from viewlab.models.registry import MODELS
from viewlab.runs.spec_builder import build_run_spec
for module in pkgutil.iter_modules(viewlab.ui.__path__):
    if module.name != "entrypoint":
        importlib.import_module(f"viewlab.ui.{module.name}")
[build_run_spec(vl.load("toy"), model, corruptions=[vl.Corruption()]).id for model in MODELS]
"""


@pytest.mark.parametrize(
    ("script", "forbidden_modules"),
    [
        (COMMAND_LINE, "numpy pandas torch streamlit"),
        (BARE_GPU_NODE, "streamlit plotly umap platformdirs pooch torch._dynamo"),
        (WEB_PROCESS, "torch umap sklearn viewlab.models.custom.registration"),
    ],
    ids=["command line", "bare GPU node", "web process"],
)
def test_process_does_not_import_heavy_libraries(script, forbidden_modules):
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    imported_modules = subprocess.check_output(command, text=True).split()
    assert "viewlab" in imported_modules
    assert not set(forbidden_modules.split()) & set(imported_modules)
