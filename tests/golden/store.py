"""Computation, comparison and storage of golden outputs.

Each output is stored with a key: a run's id, or the scoring version. The invariant is that an
equal key implies equal outputs, because viewlab serves a stored result for an equal key.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import viewlab as vl
from golden.cases import CASES, DATASETS
from viewlab.models.protocols import Output
from viewlab.runs import scoring
from viewlab.runs.arrays import RunArrays
from viewlab.storage.records import read_bundle

DIRECTORY = Path(__file__).resolve().parents[1] / "fixtures" / "golden"
KEYS_PATH = DIRECTORY / "keys.json"
SCORING = "scoring"
NAMES = [*CASES, SCORING]
# Each tolerance bounds the relative Euclidean error of a float array, and the fraction of unequal
# elements of any other array. Between AVX-512, AVX2 and SSE kernels, errors are below 0.001. They
# reach 0.02 in the cases whose training amplifies rounding, as a choice of neighbours does.
TRAINING_TOLERANCE = 0.02
CASE_TOLERANCES = {"model-dua-nets": 0.1, "model-cen": 0.1}
EXACT_TOLERANCE = 1e-5
EXACT_ARRAYS = {
    "corrupted_views",
    "corrupted",
    "mislabelled",
    "present",
    "roles",
    "tested",
    "units",
}
MAX_EMBEDDING_COLUMNS = 8


class Snapshot(NamedTuple):
    key: str
    arrays: dict[str, np.ndarray]


def compute_snapshot(name):
    """Return the current key and outputs of `name`. Runs are stored in the home directory."""
    if name == SCORING:
        return Snapshot(scoring.get_scoring_version(), compute_scores())
    case = CASES[name]
    result = case.train().result()
    arrays = normalize_arrays(result.arrays)
    if name.startswith("corruption-"):
        data = vl.corrupt(DATASETS[case.dataset](), case.arguments["corruptions"])
        arrays["corrupted_views"] = np.hstack(list(data.views.values()))
    return Snapshot(result.id, arrays)


def normalize_arrays(run_arrays):
    """Return a run's arrays without the choices that rounding decides."""
    arrays = dict(run_arrays)
    if "embedding" in arrays:
        arrays["embedding"] = arrays["embedding"][:, :MAX_EMBEDDING_COLUMNS]
    if "clusters" in arrays:  # numbered by first occurrence
        arrays["clusters"] = pd.factorize(arrays["clusters"])[0]
    if "audit_problems" in arrays:  # for a view that is not suspect, the problem is a tie
        is_suspect = arrays["audit_p_values"] < 0.001
        arrays["audit_problems"] = np.where(is_suspect, arrays["audit_problems"], -1)
    return arrays


def compute_scores():
    """Score the arrays of runs that a release stored, so that no training affects the scores."""
    scores = {}
    for path in sorted((DIRECTORY.parent / "format-2" / "runs").glob("*/result.npz")):
        record, arrays = read_bundle(path, path.name, vl.RunError)
        outputs = frozenset(map(Output, record["outputs"]))
        summary = scoring.compute_scores(outputs, RunArrays(arrays))
        for section in ("metrics", "intervals", "luck"):
            for metric, value in summary[section].items():
                scores[f"{path.parent.name} {section} {metric}"] = np.asarray(value)
    return scores


def load_keys():
    return json.loads(KEYS_PATH.read_text())


def load_snapshot(name):
    with np.load(DIRECTORY / f"{name}.npz") as arrays:
        return Snapshot(load_keys()[name], dict(arrays))


def save_snapshot(name, snapshot):
    np.savez_compressed(DIRECTORY / f"{name}.npz", **snapshot.arrays)
    KEYS_PATH.write_text(json.dumps(load_keys() | {name: snapshot.key}, indent=1) + "\n")


def compute_error(actual, expected):
    """Return the error that the tolerances bound, or infinity if the arrays are not comparable."""
    if actual is None or expected is None or actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return np.count_nonzero(actual != expected) / max(1, actual.size)
    if (np.isnan(actual) != np.isnan(expected)).any():
        return np.inf
    actual, expected = (np.nan_to_num(array.astype(float)) for array in (actual, expected))
    return np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1)


def find_changed_arrays(name, actual, expected):
    """Return the error of each array that differs between two snapshots beyond its tolerance."""
    errors, tolerance = {}, CASE_TOLERANCES.get(name, TRAINING_TOLERANCE)
    for key in sorted(actual.arrays.keys() | expected.arrays.keys()):
        is_exact = name == SCORING or key in EXACT_ARRAYS
        error = compute_error(actual.arrays.get(key), expected.arrays.get(key))
        if error > (EXACT_TOLERANCE if is_exact else tolerance):
            errors[key] = float(error)
    return errors


def describe_missing_increment(name, errors):
    return (
        f"The outputs of {name!r} changed, but its versions did not, so stored runs are stale. "
        "If the change is intended, increment the version of the model, corruption or stage that "
        f"caused it, and run `make golden`. Errors by array: {errors}"
    )
