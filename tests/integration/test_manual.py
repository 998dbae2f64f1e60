"""The manual's examples run as written, and its references exist."""

import re
import shlex
import sys

import pandas as pd
import pytest

from helpers import ROOT
from viewlab.cli.main import main
from viewlab.cli.parser import build_parser
from viewlab.studies.definition import Study

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def split_commands(script):
    """Return the arguments of each `viewlab` command in a shell script."""
    return [shlex.split(line, comments=True)[1:] for line in script.splitlines()]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for page in ("README.md", "docs/library.md", "docs/predicting.md"):
        for code in extract_code_blocks(page, "python"):
            exec(code, scope)
    assert scope["noisy"].corrupted[scope["suspect"][:100], 4].all()
    assert scope["result"].metrics["accuracy"] > 0.9
    assert scope["scores"].min() > 0.97
    assert scope["frame"].shape == (2000, 32)


def test_custom_model_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    model_source, usage = extract_code_blocks("docs/own-models.md", "python")
    (tmp_path / "mymodel.py").write_text(model_source)
    exec(usage, scope := {})
    assert scope["run"].result().metrics["accuracy"] > 0.95
    means = scope["table"].query("metric == 'accuracy'").groupby(["model", "alpha"])["value"].mean()
    assert means["pdmf", 1] == means["pdmf", 1000] > 0.98
    assert means["Ridge", 1] != means["Ridge", 1000]

    (script,) = extract_code_blocks("docs/own-models.md", "sh")
    train, study, serve = split_commands(script)
    assert main(train) == main(study) == 0
    assert set(pd.read_csv("table.csv")["model"]) == {"pca", "mymodel:Ridge"}
    assert build_parser().parse_args(serve).models == ["mymodel:Ridge"]
    del sys.modules["mymodel"]


def test_marker_and_cluster_examples_run():
    exec("\n".join(extract_code_blocks("docs/conclusions.md", "python")), scope := {})
    assert len(scope["result"].clusters.categories) >= 8
    assert scope["best"].groupby("class").size().tolist() == [3] * 10


def test_audit_examples_run():
    (code,) = extract_code_blocks("docs/audit.md", "python")
    exec(code, scope := {})
    is_corrupted = scope["mixed"].corrupted.any(axis=1)
    assert is_corrupted[scope["suspects"].index].sum() >= 18
    assert is_corrupted.sum() == 20
    (script,) = extract_code_blocks("docs/audit.md", "sh")
    for arguments in split_commands(script):
        assert build_parser().parse_args(arguments).command == "audit"


def test_example_study_is_valid():
    (text,) = extract_code_blocks("docs/studies.md", "toml")
    assert list(Study.from_toml(text.encode(), "example").sweep) == ["fraction", "latent_dim"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_cited_source_files_exist(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)
    source_paths = [
        path.as_posix()
        for directory in ("core", "tests", "pages", "benchmarks")
        for path in (ROOT / directory).rglob("*.py")
    ]
    for cited in set(re.findall(r"`([a-z_/]+\.py)`", text)) - {"mymodel.py", "app.py"}:
        assert any(path.endswith(f"/{cited}") for path in source_paths), cited
