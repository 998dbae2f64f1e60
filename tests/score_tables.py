"""Synthetic score tables, in the format of `StoredStudy.load_scores`."""

import pandas as pd

from helpers import INJECTION_STRINGS
from viewlab.studies.definition import Study

MINIMAL_STUDY = Study(datasets=["d"])
LATEX_INJECTION = r"\input{x} 50% a_b & $c^2$ #1 ~"
LATEX_SENSITIVE_NAMES = [LATEX_INJECTION, "[a]--b", "two\n\nlines"]
INJECTION_NAMES = [*INJECTION_STRINGS, *LATEX_SENSITIVE_NAMES]


def make_score_table(scores, metric="nmi", dataset="d", **swept_values):
    """Return a study's table. `scores` maps each model to its score for each seed."""
    rows = [
        {"dataset": dataset, "model": model, "preset": "default", **swept_values, "seed": seed}
        | {"metric": metric, "value": value, "run": "", "split": "a split", "sampling_error": None}
        for model, values in scores.items()
        for seed, value in enumerate(values)
    ]
    return pd.DataFrame(rows)


def make_injection_study():
    """Return a study, its table and its metric. All names contain markup."""
    scores = {
        name: [0.5 + index / 20, 0.51 + index / 20] for index, name in enumerate(INJECTION_NAMES)
    }
    table = pd.concat(make_score_table(scores, dataset=name) for name in LATEX_SENSITIVE_NAMES)
    study = MINIMAL_STUDY.replace(title=LATEX_INJECTION, datasets=LATEX_SENSITIVE_NAMES)
    return study, table, "nmi"
