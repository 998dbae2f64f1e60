"""Conversion of the records and arrays of earlier releases to the current form.

Files are converted in memory when they are read, and are never rewritten. Every function returns
current data unchanged, so callers apply it unconditionally.

======  =======  ==========================================================================
Format  Release  Differences from the current form
======  =======  ==========================================================================
1       0.1.0    Each corruption has the settings of all kinds. A run lacks its outputs,
                 split, scaling and intervals. A model lacks some settings, and some of its
                 arrays have other names. A missing label can be the string "nan".
2       0.2.0    A run lacks the sampling errors of its scores. A model has the arrays
                 of an earlier detector, which are not read. It lacks the auditor, its
                 constants and some settings.
======  =======  ==========================================================================
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]

# The settings that an earlier format does not store, with the values that reproduce its models.
_MISSING_MODEL_SETTINGS = {
    "DUANets": {"evidence": False},
    "PDMF": {
        "evidence": False,
        "doubt_labels": False,
        "calibrate": False,
        "contrasts": False,
        "kernel": False,
        "class_balance": 0.0,
    },
}
# The constants with which formats 1 and 2 were fitted, and which they do not store.
_FORMAT_2_MODEL_CONSTANTS = {
    "DUANets": {
        "temperature": 0.34,
        "negative_count": 128,
        "rank_decay": 1.15,
        "latent_similarity_weight": 0.2,
        "step_count": 24,
        "learning_rate": 0.15,
    },
    "PDMF": {
        "max_clean_energy": 3.0,
        "conflict_prior_odds": 0.03,
        "uninformative_odds": 0.1,
        "variance_z_threshold": 1.5,
        "variance_z_slope": 0.4,
        "max_z": 4.0,
        "max_contrast": 9.0,
        "step_count": 60,
        "learning_rate": 0.15,
    },
}
# Patterns of array names in an earlier model file, and their current names.
_MODEL_ARRAYS = [
    (r"network\.screen\.memory\.(.*)", r"network.training_rows.\1"),  # the only one of format 2
    (r"network\.scalers\.(\d+\.(emphasis|axes|variance))", r"network.axes.\1"),
    (r"network\.scalers\.(.*)", r"scaler.\1"),
    (r"network\.evidence", "network.relevance"),
    (r"network\.usual", "network.typical_sigma2"),
    (r"network\.anchors\.appeal", "network.anchors.similarity_bias"),
    (r"network\.decoder\.(bend|offset|networks\..*)", r"network.decoder.g.\1"),
    (r"relation_(\d+)", r"relations_\1"),
]
_FORMAT_1_MISSING_STRINGS = ("nan", "<NA>", "")


def migrate_run_spec(spec: Record, corruption_fields: Mapping[str, Collection[str]]) -> Record:
    """Drop from each corruption of `spec` the settings that `corruption_fields[kind]` lacks."""
    corruptions = [
        {
            name: value
            for name, value in corruption.items()
            if name == "kind" or name in corruption_fields[corruption["kind"]]
        }
        for corruption in spec["corruptions"]
    ]
    return spec | {"corruptions": corruptions}


def migrate_scores(scores: Record) -> Record:
    """Add the keys that the scores of an earlier format lack."""
    return {"intervals": {}, "luck": {}, "sampling_errors": {}, "scoring": ""} | scores


def migrate_summary(summary: Record, test_fraction: float) -> Record:
    """Migrate the scores of a run's summary, and name its split, which format 1 drew at random."""
    fold_count = summary.get("folds", 1)
    split = (
        f"{fold_count}-fold cross-validation"
        if fold_count > 1
        else f"a random {100 * test_fraction:g}% held out"
    )
    return {"split": split} | migrate_scores(summary)


def migrate_result(
    record: Record, arrays: Arrays, declared_outputs: Collection[str], split_title: str
) -> tuple[Record, Arrays]:
    """Complete the contents of a run's `result.npz`.

    Parameters
    ----------
    record, arrays : dict
        The contents of the file.
    declared_outputs : collection of str
        The outputs that the run's model declares now. Format 1 stored all but `trust`.
    split_title : str
        The `split` of the run's summary.
    """
    defaults = {
        "outputs": [output for output in declared_outputs if output != "trust"],
        "split": f"Scores are from {split_title}.",
        "scaling": [],
    }
    # For a classifier without probabilities, format 1 stored a placeholder of NaN.
    if "confidence" in arrays and np.isnan(arrays["confidence"]).all():
        arrays = {name: array for name, array in arrays.items() if name != "confidence"}
    return defaults | record, arrays


def migrate_model(record: Record, arrays: Arrays) -> tuple[Record, Arrays]:
    """Complete the settings of a model file, and rename its arrays."""
    settings = _MISSING_MODEL_SETTINGS[record["model"]] | record["settings"]
    renamed = {_translate_array_name(name): array for name, array in arrays.items()}
    defaults = {"audit_config": None, "constants": _FORMAT_2_MODEL_CONSTANTS[record["model"]]}
    return defaults | record | {"settings": settings}, renamed


def migrate_dataset(arrays: Arrays) -> Arrays:
    """Keep the stored strings such as "nan" from being read as missing values.

    `Dataset` converts them in a fixed-width string array but not in an object array. A conversion
    would change the fingerprint by which stored runs find the dataset.
    """
    return {
        name: array.astype(object)
        if array.dtype.kind == "U" and np.isin(array, _FORMAT_1_MISSING_STRINGS).any()
        else array
        for name, array in arrays.items()
    }


def _translate_array_name(name: str) -> str:
    for pattern, replacement in _MODEL_ARRAYS:
        if match := re.fullmatch(pattern, name):
            return match.expand(replacement)
    return name
