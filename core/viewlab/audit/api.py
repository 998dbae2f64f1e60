"""`audit`: detection of faulty views, wrong labels and duplicates from the data alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from viewlab.audit import near_duplicates
from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import (
    DEFAULT_FDR,
    FLAT,
    MIN_AUDIT_SAMPLES,
    MIN_FLAGGED_SWAP_Z,
    MISMATCH,
    Audit,
    reject_benjamini_hochberg,
)
from viewlab.audit.label_noise import score_labels
from viewlab.audit.null_distribution import INLIER_Z
from viewlab.audit.one_sided_tests import DISAGREEMENT
from viewlab.audit.view_auditor import ViewAuditor, ViewScores
from viewlab.datasets.batch_matching import match_reference
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.labels import convert_to_categorical
from viewlab.datasets.loader import as_dataset
from viewlab.errors import DataError
from viewlab.nn import devices
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.feature_schema import FeatureSchema
from viewlab.settings import SEED, Setting

MAX_PARTNER_SEARCHES = 2000  # for each view; a bound on time
MAX_PARTNER_LOG_P = math.log(0.05)  # a best match is reported if its lead is this significant
MAX_STORED_Z_SCORE = 999  # keeps z-scores finite in float16
FDR_SETTING = Setting(DEFAULT_FDR, "The false discovery rate.", 0.0001, 0.5)


def audit(
    data: Any,
    *,
    reference: Any = None,
    rate: float = DEFAULT_FDR,
    seed: int = 0,
    device: str = "auto",
    log1p: Sequence[str] | None = None,
    most_variable: Mapping[str, int] | None = None,
) -> Audit:
    """Detect views that are too noisy, too flat or another sample's, wrong labels, and duplicates.

    The audit reads only the views and the labels. It requires neither labels, nor injected
    corruptions, nor a trained model.

    Parameters
    ----------
    data : Dataset, dict or list of views, str or path
        The data. A string or a path is passed to `viewlab.load`.
    reference : Dataset, dict or list of views, str or path, optional
        Samples that are known to be sound, with the views of `data`. Each sample of `data` is
        ranked among them. By default, the audit selects the sound samples of `data` itself.
        Whichever serves as the reference needs at least 20 samples.
    rate : float, default=0.05
        The false discovery rate of the flags.
    seed : int, default=0
        The random seed.
    device : str, default="auto"
        The torch device to compute on.
    log1p : sequence of str, optional
        The names of the views to transform with ln(1 + x) first.
    most_variable : dict of str to int, optional
        The number of highest-variance features to keep, by view name.

    Returns
    -------
    Audit
        The p-values and flags, of shape (n_samples, n_views), and tables of them.
    """
    rate, seed = FDR_SETTING.validate("rate", rate), SEED.validate("seed", seed)
    reference = None if reference is None else as_dataset(reference)
    return audit_dataset(
        as_dataset(data),
        reference,
        rate=rate,
        seed=seed,
        device=device,
        log1p=log1p,
        most_variable=most_variable,
    )


def audit_dataset(
    data: Dataset,
    reference: Dataset | None = None,
    *,
    rate: float = DEFAULT_FDR,
    seed: int = 0,
    device: str = "auto",
    log1p: Sequence[str] | None = None,
    most_variable: Mapping[str, int] | None = None,
    config: AuditConfig | None = None,
) -> Audit:
    """Audit a `Dataset`. The parameters are those of `audit`, already validated."""
    fit_data = data if reference is None else match_reference(reference, data)
    if len(fit_data) < MIN_AUDIT_SAMPLES:
        raise DataError(
            f"An audit requires at least {MIN_AUDIT_SAMPLES} samples to estimate the null "
            f"distribution, but the {'data' if reference is None else 'reference'} has "
            f"n_samples={len(fit_data)}."
        )
    schema, fit_views = FeatureSchema.fit_transform(fit_data, log1p, most_variable)
    trainer = Trainer(devices.resolve_device(device), seed)
    auditor = ViewAuditor(schema.widths, config or AuditConfig())
    if reference is None:
        views, scores = fit_views, auditor.fit_score_samples(fit_views, data.class_codes, trainer)
    else:
        views = schema.transform(data)
        scores = auditor.fit(fit_views, trainer).score_samples(views, adapt_to_batch=True)
    fields = _build_view_fields(auditor, scores)
    # A view that disagrees with its sample and clearly matches another is that sample's.
    fields["partners"], partner_p_values = _find_partners(auditor, scores)
    products = fields["p_values"] * partner_p_values  # Fisher's method, for two p-values
    fields["p_values"] = np.minimum(fields["p_values"], products * (1 - np.log(products)))
    fields["problems"][fields["partners"] >= 0] = MISMATCH
    flagged = reject_benjamini_hochberg(fields["p_values"], rate)

    embeddings = scores.features.embedding
    embeddings = embeddings * embeddings.new_tensor(~flagged.T[..., None])
    labels = _get_label_names(data)
    if reference is not None and reference.labels is not None and data.labels is not None:
        reference_features = auditor.encode(fit_views, np.arange(len(reference)))
        embeddings = torch.cat([embeddings, reference_features.embedding], 1)
        labels = pd.concat([labels, _get_label_names(reference)])
    fields |= _build_label_fields(embeddings, labels, len(data), auditor.config, trainer)
    # Dead or imputed rows equal each other, and are reported as flat already.
    is_searched = data.presence_mask & ~(flagged & (fields["problems"] == FLAT))
    fields |= _build_duplicate_fields(views, scores, is_searched, rate, auditor.config, seed)
    return Audit(_get_sample_ids(data), schema.names, **fields, rate=rate)


def audit_new_samples(auditor: ViewAuditor, schema: FeatureSchema, data: Dataset) -> Audit:
    """Audit the views of each sample of `data` by itself, with a fitted model's `auditor`."""
    fields = _build_view_fields(auditor, auditor.score_samples(schema.transform(data)))
    return Audit(
        _get_sample_ids(data),
        schema.names,
        **fields,
        partners=np.full(fields["p_values"].shape, -1),
        significance_level=auditor.config.new_sample_level,
    )


def _get_sample_ids(data: Dataset) -> np.ndarray:
    return np.arange(len(data)) if data.sample_ids is None else np.asarray(data.sample_ids)


def _get_label_names(data: Dataset) -> pd.Series:
    """Return the label of each sample as a string, or None."""
    class_names = np.asarray(convert_to_categorical(data.classes), str)
    return pd.Series(np.array([*class_names, None], object)[data.class_codes])


def _build_view_fields(auditor: ViewAuditor, scores: ViewScores) -> dict[str, Any]:
    """Return the fields of an `Audit` that describe the views, except for the partners."""
    z_scores = scores.z.nan_to_num().clamp(-MAX_STORED_Z_SCORE, MAX_STORED_Z_SCORE)
    return {
        "p_values": scores.compute_p_values(),
        "problems": _to_sample_major(scores.issue_codes).astype(np.int8),
        "z_scores": _to_sample_major(z_scores).astype(np.float16),
        "is_tested": auditor.is_tested.cpu().numpy(),
        "is_constant": auditor.is_constant.cpu().numpy(),
        "swap_fraction": auditor.swap_mixture.fraction.cpu().numpy(),
        "swap_z": auditor.swap_mixture.swap_z.cpu().numpy(),
    }


def _find_partners(auditor: ViewAuditor, scores: ViewScores) -> tuple[np.ndarray, np.ndarray]:
    """Return the row that each disagreeing view clearly matches and its p-value, or -1 and 1."""
    partners, log_p = torch.full_like(scores.issue_codes, -1), torch.zeros_like(scores.log_p)
    for view_index, z in enumerate(scores.z[..., DISAGREEMENT].nan_to_num()):
        issue_codes = scores.issue_codes[view_index]
        z = z * (issue_codes != FLAT)  # all flat views have the same best match
        rows = z.argsort(descending=True)[:MAX_PARTNER_SEARCHES]
        rows = rows[z[rows] > INLIER_Z]
        # Views that agree only in their class have no single best match, except by chance.
        has_power = auditor.swap_mixture.swap_z[view_index] >= MIN_FLAGGED_SWAP_Z
        if has_power and len(rows) and len(z) > 2:
            embeddings = scores.features.embedding
            matches, lead_log_p = auditor.mismatch.find_best_matches(embeddings, view_index, rows)
            # A match is also credible if it disagrees with the view that it has in its place.
            is_swapped = (issue_codes == MISMATCH) & (z > MIN_FLAGGED_SWAP_Z)
            is_clear = (lead_log_p < MAX_PARTNER_LOG_P) | (is_swapped[rows] & is_swapped[matches])
            is_clear &= matches != rows
            partners[view_index, rows] = matches.where(is_clear, -1)
            log_p[view_index, rows] = lead_log_p.clamp(min=-100) * is_clear
    return _to_sample_major(partners).astype(np.int32), np.exp(_to_sample_major(log_p), dtype=float)


def _build_label_fields(
    embeddings: Tensor, labels: pd.Series, sample_count: int, config: AuditConfig, trainer: Trainer
) -> dict[str, Any]:
    """Return the fields that describe the first `sample_count` labels. The rest are a reference."""
    codes, classes = pd.factorize(labels)
    scores = score_labels(embeddings, torch.tensor(codes, device=trainer.device), config, trainer)
    if scores is None:
        return {}
    class_names = np.asarray(classes, str)
    return {
        "label_p_values": scores.p_values[:sample_count].cpu().numpy().astype(float),
        "suggested_labels": class_names[scores.suggested_codes[:sample_count].cpu().numpy()],
    }


def _build_duplicate_fields(
    views: list[np.ndarray],
    scores: ViewScores,
    mask: np.ndarray,
    rate: float,
    config: AuditConfig,
    seed: int,
) -> dict[str, Any]:
    """Return the fields that list the near duplicates among the views in `mask`, `(n, V)`."""
    sketches, rng = list(scores.features.sketch.cpu().numpy()), np.random.default_rng(seed)
    pairs = near_duplicates.find_duplicate_pairs(views, sketches, mask, rate, config, rng)
    return {
        "duplicate_pairs": pairs[near_duplicates.PAIR_COLUMNS].to_numpy(),
        "duplicate_similarity": pairs["similarity"].to_numpy().round(4),
    }


def _to_sample_major(x: Tensor) -> np.ndarray:
    """Convert a tensor of shape (V, n, …) to an array of shape (n, V, …)."""
    return x.transpose(0, 1).contiguous().cpu().numpy()
