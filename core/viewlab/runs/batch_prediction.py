"""Application of a stored run's model to a new batch of samples."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from viewlab.analysis import clustering, drift, splits
from viewlab.audit.api import audit_new_samples
from viewlab.audit.findings import MISMATCH, NOT_AUDITED, build_masked_column
from viewlab.datasets import matrix_ops
from viewlab.datasets.batch_matching import match_training_views
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.loader import as_dataset
from viewlab.errors import DataError
from viewlab.models.protocols import Output
from viewlab.runs.prediction_result import Prediction
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.training_data import load_observed_data

NEIGHBOR_COUNT = 10  # in the class vote for a model that is not a classifier


def predict(run: Run | str, data: Any, *, device: str = "auto") -> Prediction:
    """Classify, embed and audit new samples with the model of a DUA-Nets or PDMF run.

    Parameters
    ----------
    run : Run or str
        The run, or its id.
    data : Dataset, dict of array-like, str or path
        The new samples. Views and columns are matched by name, and a view may be absent.
    device : str, default="auto"
        The torch device to compute on.

    Returns
    -------
    Prediction

    Warns
    -----
    UserWarning
        If the distribution of the batch differs from that of the training data.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    prediction = predict_batch(run, as_dataset(data), device)
    if prediction.warning:
        warnings.warn(prediction.warning, stacklevel=2)
    return prediction


def predict_batch(run: Run, data: Dataset, device: str) -> Prediction:
    """Compute the result of `predict`, without emitting its warning."""
    result, model = run.result(), run.model(device)
    batch = match_training_views(data, result.view_widths, result.feature_names)
    if result.has_output(Output.PROBABILITIES):
        representation = model.compute_representation(batch, np.zeros(len(batch), bool))
        embedding, probabilities = representation.embedding, representation.probabilities
        class_codes, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        predicted = model.classes_[class_codes]
    else:
        embedding = np.asarray(model.transform(batch))
        predicted, confidence = _classify_by_neighbors(result, embedding)
    has_view = batch.presence_mask.any(axis=1)
    sample_ids = np.arange(len(batch)) if batch.sample_ids is None else batch.sample_ids
    samples = pd.DataFrame(
        {"sample": sample_ids, "predicted": build_masked_column(has_view, predicted)}
    )
    samples["confidence"] = np.where(has_view, confidence, np.nan)
    if result.clusters is not None:
        centers = clustering.compute_centers(result.arrays.embedding, result.clusters.codes)
        nearest_clusters = pairwise_distances_argmin(embedding, centers)
        samples["cluster"] = build_masked_column(has_view, nearest_clusters)
    outlier_mask = np.zeros((len(batch), len(result.views)), bool)
    if model.auditor_ is not None:
        audit = audit_new_samples(model.auditor_, model.schema_, batch)
        outlier_mask = audit.flagged & (audit.problems != MISMATCH)
        audit_table = audit.table().sort_index()
        samples["problem"] = audit_table["problem"].where(has_view, "no view at all")
        samples = samples.join(audit_table[["view", "p"]][audit_table["problem"] != NOT_AUDITED])
    else:
        samples["problem"] = NOT_AUDITED
    try:
        warning = _describe_covariate_shift(result, model, batch, embedding, outlier_mask)
    except DataError as error:
        warning = f"This batch could not be compared with the training data. {error}"
    return Prediction(samples, embedding, warning, list(batch.notes))


def _classify_by_neighbors(result: Result, embedding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the majority class of the nearest labelled samples, and its fraction of the votes."""
    from sklearn.neighbors import KNeighborsClassifier

    labels = result.arrays.labels
    if labels is None or result.labels is None or len(result.labels.categories) < 2:
        return np.full(len(embedding), None), np.full(len(embedding), np.nan)
    rows = np.flatnonzero(result.labels.codes >= 0)
    codes = result.labels.codes[rows]
    neighbor_count = min(NEIGHBOR_COUNT, int(np.median(np.bincount(codes))))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # many small classes
        classifier = KNeighborsClassifier(neighbor_count).fit(result.arrays.embedding[rows], codes)
    votes = classifier.predict_proba(embedding)
    classes = labels[rows[np.unique(codes, return_index=True)[1]]]
    return classes[votes.argmax(axis=1)], votes.max(axis=1)


def _describe_covariate_shift(
    result: Result, model: Any, batch: Dataset, embedding: np.ndarray, outlier_mask: np.ndarray
) -> str:
    """Return a warning that names each view whose distribution differs from the training data."""
    split_codes, rng = result.arrays.split_codes, np.random.default_rng(0)
    run_data = load_observed_data(result.spec, split_codes)
    shifts = []
    for view, is_present in zip(batch.views, batch.presence_mask.T, strict=True):
        view_index = result.views.index(view)
        max_rows = min(drift.MAX_ROWS, matrix_ops.get_max_dense_rows(batch.views[view].shape[1]))
        train_mask = run_data.presence_mask[:, view_index] & (split_codes == splits.TRAIN)
        batch_rows = rng.permutation(np.flatnonzero(is_present))[:max_rows]
        train_rows = rng.permutation(np.flatnonzero(train_mask))[:max_rows]
        if not len(train_rows):
            continue
        batch_values = matrix_ops.get_dense_rows(batch.views[view], batch_rows)
        train_values = matrix_ops.get_dense_rows(run_data.views[view], train_rows)
        is_outlier = outlier_mask[is_present, view_index]
        if drift.is_standardized(batch_values) and drift.is_far_from_standardized(train_values):
            shifts.append(f"{view} is already standardised")
        elif shift := drift.detect_covariate_shift(
            _scale_view(model, view_index, batch_values),
            _scale_view(model, view_index, train_values),
            np.vstack([result.arrays.embedding[train_rows], embedding[batch_rows]]),
            result.group_ids[train_rows],
            len(batch.views),
        ):
            shifts.append(f"in {view}, {shift}")
        elif is_outlier.sum() >= drift.MIN_BATCH_ROWS and is_outlier.mean() > 0.5:
            shifts.append(f"in {view}, the audit flags {is_outlier.mean():.0%} of the samples")
    if not shifts:
        return ""
    return (
        f"This batch is unlike the training data: {'; '.join(shifts)}. Do not rely on the "
        "results. Give it in the training data's units, or train on samples like it."
    )


def _scale_view(model: Any, view_index: int, values: np.ndarray) -> np.ndarray:
    """Apply the feature selection and the scaler of `model` to the rows of one view."""
    schema = model.schema_
    views = [values if index == view_index else None for index in range(len(schema.names))]
    chunks = model.scaler_.iter_scaled_chunks(view_index, schema.transform(views)[view_index])
    return np.vstack([scaled.cpu().numpy() for _, _, scaled in chunks])
