"""Aggregation of a study's scores over its seeds."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from score_tables import make_score_table
from viewlab.analysis.jackknife import compute_sampling_errors
from viewlab.studies.aggregation import aggregate_over_seeds


def test_confidence_interval_equals_students_t_interval():
    values = [0.5, 0.6, 0.62]
    coordinates = {"dataset": "d", "model": "pca", "preset": "default", "seed": range(3)}
    table = pd.DataFrame({**coordinates, "metric": "nmi", "value": values, "sampling_error": None})
    row = aggregate_over_seeds(table, "nmi").iloc[0]
    expected = scipy.stats.t.interval(0.95, 2, np.mean(values), scipy.stats.sem(values))
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_seeds_that_tie_keep_the_sampling_error_of_the_rows():
    rows = np.arange(100)
    arrays = {"classes": rows % 2, "tested": rows >= 0, "roles": rows * 0 + 1}
    for accuracy, min_width in ((0.8, 0.12), (1.0, 0.025)):
        arrays["predicted"] = np.where(rows < 100 * accuracy, rows % 2, 1 - rows % 2)
        error = compute_sampling_errors(arrays, ["accuracy"])["accuracy"]
        table = make_score_table({"svm": [accuracy] * 2}, "accuracy")
        row = aggregate_over_seeds(table.assign(sampling_error=[error] * 2), "accuracy").iloc[0]
        assert min_width < row["high"] - row["low"] < 2 * min_width
