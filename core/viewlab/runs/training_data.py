"""The data that a stored run's model was trained on."""

from typing import Any

import numpy as np

from viewlab.datasets.dataset import Dataset
from viewlab.runs.dataset_lookup import load_run_dataset
from viewlab.runs.fitting import apply_corruptions, get_fit_mask, select_features
from viewlab.runs.spec import RunSpec


def load_observed_data(spec: RunSpec, split_codes: np.ndarray) -> Dataset:
    """Return the dataset of `spec` with its corruptions, as the model received it."""
    return apply_corruptions(spec, load_run_dataset(spec), split_codes)


def refit_auditor(model: Any, spec: RunSpec, split_codes: np.ndarray) -> None:
    """Give a `model` of format 2 an auditor. Raise a `DataError` if its dataset is gone."""
    data, fit_mask = load_observed_data(spec, split_codes), get_fit_mask(spec, split_codes)
    class_codes = data.class_codes[fit_mask] if spec.model_spec.uses_labels else None
    model.fit_auditor(model.schema_.transform(select_features(data, fit_mask)), class_codes)
