"""The tables and charts of a study, from synthetic scores."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from score_tables import (
    INJECTION_NAMES,
    LATEX_INJECTION,
    MINIMAL_STUDY,
    make_injection_study,
    make_score_table,
)
from viewlab.reporting.score_charts import plot_score_curves
from viewlab.studies import aggregation
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.definition import load_presets
from viewlab.studies.paired_tests import compute_paired_differences
from viewlab.text import escape_latex


def compute_differences(scores, metric):
    table = make_score_table(scores, metric)
    return compute_paired_differences(table, metric).set_index("model")


def test_differences_use_a_paired_t_test_with_bonferronis_correction():
    a, b, c = np.random.default_rng(0).normal([[0.5], [0.52], [0.5]], 0.01, (3, 6))
    scores = {"a": a, "b": b, "c": c}
    difference = compute_differences(scores, "nmi").loc["b"]
    t_test = scipy.stats.ttest_rel(b, a)
    assert difference[["low", "high"]].tolist() == pytest.approx(t_test.confidence_interval(0.975))
    assert difference["p"] == pytest.approx(2 * t_test.pvalue)


def test_constant_difference_over_two_seeds_is_not_significant():
    assert compute_differences({"a": [0.5, 0.6], "b": [0.525, 0.625]}, "nmi")["p"].item() > 0.05


def test_small_swept_values_are_distinct_and_get_a_log_axis():
    rates = [0.0001, 0.001, 0.003]
    table = pd.concat(make_score_table({"pca": [0.6, 0.9]}, rate=rate) for rate in rates)
    formatted = aggregation.format_score_table(table, "nmi")
    assert formatted["rate"].tolist() == ["0.0001", "0.001", "0.003"]
    assert set(formatted["95% interval"]) == {"0.0% to 100.0%"}
    chart = plot_score_curves(MINIMAL_STUDY.replace(sweep={"rate": rates}), table, "nmi")
    assert chart.figure.layout.xaxis.type == "log"


def test_error_bars_are_clipped_to_the_range_of_the_metric():
    table = make_score_table({"pca": [0.6, 0.9], "cca": [0.5] * 5})
    chart = plot_score_curves(MINIMAL_STUDY, table, "nmi")
    mean, error_bars = chart.figure.data[0].y[0], chart.figure.data[0].error_y
    assert (mean - error_bars.arrayminus[0], mean + error_bars.array[0]) == (0, 100)
    assert "2 to 5 seeds" in chart.caption


def test_published_score_is_shown_only_for_its_protocol():
    study = load_presets()["dua-nets-table-2"].replace(sweep={"test_share": [0.2, 0.25]})
    table = pd.concat(
        make_score_table({"dua-nets": [score]}, "knn_accuracy", "handwritten", test_share=fraction)
        for fraction, score in [(0.2, 0.9), (0.25, 0.8)]
    )
    frame = build_comparison_table(study, table, "knn_accuracy").to_frame().set_index("model")
    assert frame.loc["DUA-Nets (default)"].tolist() == ["90.00", "80.00"]
    assert frame.loc["DUA-Nets, published"].tolist() == ["98.10 ± 0.32", "–"]
    chart = plot_score_curves(study, table, "knn_accuracy")
    assert "RMSL, published" in [trace.name for trace in chart.figure.data]


def test_published_score_is_not_shown_for_corrupted_data():
    study = load_presets()["pdmf-table-2"].replace(sweep={"strength": [3.0]})
    table = make_score_table({"pdmf": [0.9]}, "accuracy", "handwritten", strength=3.0)
    means = aggregation.aggregate_with_published(study, table, "accuracy")
    assert set(means["source"]) == {"measured"}


def test_long_axis_is_transposed_and_a_significant_difference_is_starred():
    kinds = list("abcdefghi")
    scores = {"pca": [0.5, 0.6, 0.7], "cca": [0.7, 0.801, 0.9]}
    table = pd.concat(make_score_table(scores, kind=kind) for kind in kinds)
    comparison = build_comparison_table(MINIMAL_STUDY.replace(sweep={"kind": kinds}), table, "nmi")
    assert comparison.to_frame().iloc[-1].tolist() == ["i", "60.00 ± 10.00", "80.03 ± 10.00*"]
    assert r"i & $60.00 \pm 10.00$ & $\mathbf{80.03} \pm 10.00^{*}$" in comparison.to_latex()
    assert "*: differs from PCA" in comparison.caption


def test_latex_table_escapes_user_text():
    assert escape_latex(LATEX_INJECTION) == (
        r"\textbackslash{}input\{x\} 50\% a\_b \& \$c\textasciicircum{}2\$ \#1 \textasciitilde{}"
    )
    latex = build_comparison_table(*make_injection_study()).to_latex()
    rows = [line for line in latex.splitlines() if line.endswith("\\")]
    separator_counts = [len(re.findall(r"(?<!\\)&", row)) for row in rows]
    assert separator_counts == [3] * (1 + len(INJECTION_NAMES))
    assert not any(row.strip().startswith(("[", "*")) for row in rows)
