"""The coverage of each confidence interval, and the false positive rate of each test.

The intervals and tests are the product's. The predictions that they judge are simulated, or come
from two quick classifiers, so that the truth is known and there can be many trials.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist

from benchmarks.common import print_table
from viewlab.analysis import clustering, confidence_intervals, drift, jackknife, splits
from viewlab.analysis.confounding import describe_confounding
from viewlab.analysis.metrics import METRICS
from viewlab.studies.aggregation import aggregate_over_seeds
from viewlab.studies.paired_tests import SIGNIFICANCE_LEVEL, compute_paired_differences

TRIAL_COUNT = 1000
SLOW_TRIAL_COUNT = 300

type Arrays = dict[str, np.ndarray]
type Trial = Callable[[np.random.Generator], Any]


def measure_rate(trial: Trial, trial_count: int) -> np.ndarray:
    """Return how often each outcome of `trial` is true."""
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(trial_count)], axis=0)


def compute_intervals(arrays: Arrays, *names: str) -> dict[str, Any]:
    """Return the `intervals` and `luck` of a run with `arrays`, for the metrics `names`."""
    metrics = {name: METRICS[name].compute_value(arrays) or 0 for name in names}
    return confidence_intervals.compute_intervals(arrays, metrics)


def covers(interval: Any, truth: float) -> bool:
    return bool(interval[0] <= truth <= interval[1])


def build_outcomes(classes: np.ndarray, is_correct: np.ndarray, **arrays: np.ndarray) -> Arrays:
    """Return the arrays of a run with two classes, whose rows are all test rows."""
    predicted, tested = np.where(is_correct, classes, 1 - classes), np.ones(len(classes), bool)
    roles = np.full(len(classes), splits.TEST)
    return {"classes": classes, "predicted": predicted, "tested": tested, "roles": roles, **arrays}


def try_accuracy(rng: np.random.Generator, accuracy: float, rows: int, groups: int = 0) -> bool:
    """With `groups`, each group has its own accuracy, from a beta distribution with that mean."""
    group_ids = np.arange(rows) % (groups or rows)
    rates = rng.beta(4 * accuracy, 4 * (1 - accuracy), groups or rows)[group_ids]
    arrays = build_outcomes(np.arange(rows) % 2, rng.random(rows) < rates, units=group_ids)
    return covers(compute_intervals(arrays)["intervals"]["accuracy"], accuracy)


def try_balanced_accuracy(rng: np.random.Generator) -> bool:
    classes = (np.arange(200) < 10).astype(int)
    arrays = build_outcomes(classes, rng.random(200) < np.where(classes, 0.6, 0.96))
    return covers(compute_intervals(arrays)["intervals"]["balanced_accuracy"], 0.78)


def try_auroc(rng: np.random.Generator, shifts: list[float], positives: int) -> bool:
    """Each of the `positives` among 1,000 rows is shifted by a random one of `shifts`."""
    is_positive = np.arange(1000)[:, None] < positives
    scores = rng.normal(size=(1000, 1)) + is_positive * rng.choice(shifts, (1000, 1))
    arrays = {"sigma": scores, "corrupted": is_positive, "compared": np.ones(1000, bool)}
    intervals = compute_intervals(arrays | {"roles": np.zeros(1000)}, "sigma_auroc")["intervals"]
    return covers(intervals["sigma_auroc"], special.ndtr(np.divide(shifts, 2**0.5)).mean())


def try_calibration(rng: np.random.Generator, rows: int, error: float, skew: float = 1) -> bool:
    confidence = 0.5 + 0.5 * rng.beta(skew, 1, rows)
    is_correct = rng.random(rows) < confidence - error
    arrays = build_outcomes(np.arange(rows) % 2, is_correct, confidence=confidence)
    intervals = compute_intervals(arrays, "calibration_error")["intervals"]
    return covers(intervals["calibration_error"], error)


def try_view_cost(rng: np.random.Generator, rows: int, loss: float, gain: float) -> bool:
    differences = rng.choice([1.0, -1, 0], (rows, 1), p=[loss, gain, 1 - loss - gain])
    [margin] = confidence_intervals.compute_paired_margins(differences, np.arange(rows))
    return abs(differences.mean() - (loss - gain)) <= margin


def classify_noise(x: np.ndarray, folds: list[np.ndarray], model: str) -> Arrays:
    """Return the arrays of a run of the nearest `model`, "centroid" or "neighbour", on `x`."""
    classes, predicted = np.arange(len(x)) % 2, np.zeros(len(x), int)
    for codes in folds:
        anchors, labels = x[codes == splits.TRAIN], classes[codes == splits.TRAIN]
        if model == "centroid":
            anchors, labels = clustering.compute_centers(anchors, labels), np.arange(2)
        is_test = codes == splits.TEST
        predicted[is_test] = labels[cdist(x[is_test], anchors).argmin(axis=1)]
    tested = np.any(np.equal(folds, splits.TEST), axis=0)
    return {"classes": classes, "predicted": predicted, "tested": tested, "roles": folds[0]}


@functools.cache
def sample_folds(rows: int, seed: int) -> list[np.ndarray]:
    config = splits.SplitConfig(0.2, 0, seed)
    return splits.sample_splits(np.arange(rows) % 2, np.arange(rows), config, repeat=True)


def try_run_on_noise(rng: np.random.Generator, rows: int, model: str) -> tuple[bool, bool]:
    """Return whether the interval includes 50%, and whether the run claims to be above chance."""
    arrays = classify_noise(rng.normal(size=(rows, 20)), sample_folds(rows, 0), model)
    scores = compute_intervals(arrays)
    return covers(scores["intervals"]["accuracy"], 0.5), not scores["luck"]


def try_study(rng: np.random.Generator, rows: int, seeds: int, is_fixed: bool) -> tuple[bool, bool]:
    """Return whether the first model's interval includes 50%, and whether the models differ."""
    x, records = rng.normal(size=(rows, 20)), []
    for model in ("centroid", "neighbour"):
        for seed in range(seeds):
            jittered = x + 0.05 * rng.normal(size=x.shape)  # stands for the initialisation
            arrays = classify_noise(jittered, sample_folds(rows, 0 if is_fixed else seed), model)
            error = jackknife.compute_sampling_errors(arrays, ["accuracy"])["accuracy"]
            records.append((model, seed, METRICS["accuracy"].compute_value(arrays), error))
    table = pd.DataFrame(records, columns=["model", "seed", "value", "sampling_error"])
    table.insert(1, "preset", "default")
    table = table.assign(dataset="noise", metric="accuracy")
    interval = aggregate_over_seeds(table, "accuracy").loc[0, ["low", "high"]].tolist()
    p_value = compute_paired_differences(table, "accuracy")["p"][0]
    return covers(interval, 0.5), p_value < SIGNIFICANCE_LEVEL


def try_many_classes(rng: np.random.Generator) -> bool:
    rows = np.arange(30)
    return confidence_intervals.is_above_chance(rows, rng.integers(30, size=30) == rows, rows)


def try_clustering_chance(rng: np.random.Generator) -> bool:
    arrays = {"classes": np.arange(200) % 4, "clusters": rng.integers(4, size=200)}
    return not compute_intervals(arrays | {"roles": np.zeros(200)}, "kmeans_accuracy")["luck"]


def try_unrelated_batch(rng: np.random.Generator) -> bool:
    rows, annotations = np.arange(120), {"batch": rng.integers(4, size=120)}
    return bool(describe_confounding(annotations, rng.permutation(rows) % 2, rows >= 0, rows))


def try_cluster_test(rng: np.random.Generator) -> bool:
    return clustering.has_clusters(rng.normal(size=(150, 5)) @ rng.normal(size=(5, 20)), 3, 0)


def try_batch_warning(rng: np.random.Generator) -> bool:
    x = rng.normal(size=(300, 20))
    return bool(drift.detect_covariate_shift(x[200:], x[:200], x[:, :5], np.arange(200), 1))


def bind(trial: Callable[..., Any], *arguments: Any) -> Trial:
    return lambda rng: trial(rng, *arguments)


INTERVAL_TRIALS: dict[str, Trial] = {
    "accuracy of 70%, 40 rows": bind(try_accuracy, 0.7, 40),
    "accuracy of 98%, 400 rows": bind(try_accuracy, 0.98, 400),
    "accuracy of 80%, 400 rows of 10 subjects": bind(try_accuracy, 0.8, 400, 10),
    "balanced accuracy, with a class of 10 rows in 200": try_balanced_accuracy,
    "AUROC, 100 faults of one size": bind(try_auroc, [1.5], 100),
    "AUROC, 100 faults, obvious or undetectable": bind(try_auroc, [0, 10, 10], 100),
    "AUROC, 15 faults, obvious or undetectable": bind(try_auroc, [0, 10, 10], 15),
    "calibration error of 0, 100 rows": bind(try_calibration, 100, 0),
    "calibration error of 0, 2,000 rows": bind(try_calibration, 2000, 0),
    "calibration error of 0, 400 confident rows": bind(try_calibration, 400, 0, 20),
    "calibration error of 0.15, 400 rows": bind(try_calibration, 400, 0.15),
    "a view's cost of 2 points, 60 rows": bind(try_view_cost, 60, 0.02, 0),
    "a view's cost of 10 points, 200 rows": bind(try_view_cost, 200, 0.15, 0.05),
}
NOISE_TRIALS: dict[str, Trial] = {
    "a run, 20% of 300 rows held out": bind(try_run_on_noise, 300, "centroid"),
    "a run, cross-validation of 100 rows, centroids": bind(try_run_on_noise, 100, "centroid"),
    "a run, cross-validation of 100 rows, neighbours": bind(try_run_on_noise, 100, "neighbour"),
    "a study, a fixed split of 300 rows, 2 seeds": bind(try_study, 300, 2, True),
    "a study, a fixed split of 300 rows, 5 seeds": bind(try_study, 300, 5, True),
    "a study, random splits of 300 rows, 2 seeds": bind(try_study, 300, 2, False),
    "a study, random splits of 300 rows, 20 seeds": bind(try_study, 300, 20, False),
    "a study, cross-validation of 100 rows, 5 seeds": bind(try_study, 100, 5, False),
}
TEST_TRIALS: dict[str, Trial] = {
    "an accuracy on 30 rows of 30 classes is above chance": try_many_classes,
    "k-means accuracy is above chance": try_clustering_chance,
    "a batch predicts the classes": try_unrelated_batch,
    "the data has clusters": try_cluster_test,
    "a new batch is unlike the training data": try_batch_warning,
}


def report_coverage() -> None:
    """Print the percentage of trials in which each interval holds the truth, or each test errs."""
    tables = [
        ("Intervals", ["coverage (%)"], INTERVAL_TRIALS, TRIAL_COUNT),
        ("Pure noise", ["coverage (%)", "false positives (%)"], NOISE_TRIALS, TRIAL_COUNT),
        ("Other tests", ["false positives (%)"], TEST_TRIALS, SLOW_TRIAL_COUNT),
    ]
    for title, columns, trials, count in tables:
        rates = ((name, np.ravel(measure_rate(trial, count))) for name, trial in trials.items())
        rows = ([name, *(f"{100 * rate:.1f}" for rate in values)] for name, values in rates)
        print_table(title, ["case", *columns], rows)
