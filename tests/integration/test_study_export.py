"""What a researcher publishes: scores, LaTeX tables, figures and training scripts."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import sklearn.metrics
from PIL import Image

import viewlab as vl
from helpers import INJECTION_STRINGS, make_blobs
from score_tables import LATEX_INJECTION, make_injection_study
from viewlab.cli.main import main
from viewlab.reporting import matplotlib_export
from viewlab.reporting.run_text import format_training_script
from viewlab.reporting.score_charts import plot_score_curves
from viewlab.studies.comparison_table import build_comparison_table

CUSTOM_MODEL = "custom_estimators:Linear"
STUDY_COMMAND = ["study", "blobs", "--models", f"pdmf,{CUSTOM_MODEL}", "--metric", "macro_f1"]


def test_f1_auc_and_ari_of_a_run_equal_those_of_scikit_learn():
    data = vl.add_noise(make_blobs(sample_count=400, class_count=4), strength=3, fraction=1)
    result = vl.train(data, "late-fusion").result()
    test_mask = result.arrays["tested"]
    y, probabilities = data.labels[test_mask], result.arrays["probabilities"][test_mask]
    predicted = probabilities.argmax(axis=1)
    expected = {
        "macro_f1": sklearn.metrics.f1_score(y, predicted, average="macro"),
        "auc": sklearn.metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
        "error_auroc": sklearn.metrics.roc_auc_score(y == predicted, probabilities.max(axis=1)),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    result = vl.train(data, "pca").result()
    expected_ari = sklearn.metrics.adjusted_rand_score(data.labels, result.arrays["clusters"])
    assert result.metrics["ari"] == pytest.approx(expected_ari)


def test_svg_figure_shows_user_text_literally():
    chart = plot_score_curves(*make_injection_study())
    svg = ElementTree.fromstring(matplotlib_export.render_charts([chart], "svg"))
    assert {*INJECTION_STRINGS[:2], LATEX_INJECTION} <= set(svg.itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_table_compiles(tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + "\n"
    table = build_comparison_table(*make_injection_study()).to_latex()
    (tmp_path / "paper.tex").write_text(preamble + table + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("flag", "file_name"),
    [("--out", "table.txt"), ("--out", "table.pdf"), ("--figure", "figure.jpg")],
)
def test_study_command_rejects_an_unsupported_extension(data, tmp_path, capsys, flag, file_name):
    assert main([*STUDY_COMMAND, flag, str(tmp_path / file_name)]) == 2
    assert "must end in one of" in capsys.readouterr().err


def test_study_command_writes_a_table_and_a_figure(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["--seeds", "2", "--workers", "1", "--out", "table.tex", "--figure", "figure.PDF"]
    assert main([*STUDY_COMMAND, *options]) == 0
    output = capsys.readouterr()
    assert "Macro F1 of each model less that of PDMF" in output.out
    study = vl.open_study(re.search(r"study=(\w+)", output.err)[1])
    mean_f1 = study.summary().set_index("model").loc[CUSTOM_MODEL, "mean"]
    expected_row = rf"custom\\_estimators:Linear & .*{100 * mean_f1:.2f}"
    assert re.search(expected_row, (tmp_path / "table.tex").read_text())
    assert (tmp_path / "figure.PDF").read_bytes().startswith(b"%PDF")

    vl.export_study(study, "figure.png", "accuracy")
    with Image.open("figure.png") as image:
        assert image.width == matplotlib_export.WIDTH_INCHES * matplotlib_export.DPI
    assert study.differences(against=CUSTOM_MODEL)["model"].tolist() == ["PDMF (default)"]
    with pytest.raises(vl.SettingError, match="no 'nmi'"):
        study.summary("nmi")


@pytest.mark.parametrize(
    ("model", "settings"), [("dua-nets", {"warmup_epochs": 3}), ("pdmf", {"pretrain_epochs": 3})]
)
def test_training_script_reproduces_a_run_with_the_paper_preset(data, model, settings):
    run = vl.train(
        data,
        model,
        preset="paper",
        settings={"hidden": 64, "epochs": 3, **settings},
        corruptions=[vl.Corruption(views=["a"], strength=6, fraction=0.7, seed=2)],
        seed=3,
        device="cpu",
    )
    original, script = run.result(), format_training_script(run.spec)
    run.delete()
    exec(script, namespace := {})
    reproduced = namespace["run"].result()
    assert (reproduced.spec.preset, reproduced.metrics) == ("paper", original.metrics)
    np.testing.assert_array_equal(reproduced.arrays["embedding"], original.arrays["embedding"])
