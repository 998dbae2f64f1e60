"""`ViewAuditor`: the two detectors of faulty views, and their conformal p-values.

Shapes: V views, n samples, S statistics.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.audit import one_sided_tests
from viewlab.audit.config import AuditConfig
from viewlab.audit.fault_groups import FaultGroupSearch
from viewlab.audit.findings import MIN_AUDIT_SAMPLES, MIN_RANKED_SWAP_Z
from viewlab.audit.mismatch import MismatchDetector, truncate_embeddings
from viewlab.audit.null_distribution import MIN_VALUE_COUNT, compute_conformal_log_p
from viewlab.audit.one_sided_tests import DISAGREEMENT, ROUGHNESS, SIZE, UNEXPLAINED
from viewlab.audit.outlying_view import OutlyingViewDetector
from viewlab.audit.swap_mixture import SwapMixture
from viewlab.audit.view_encoder import ViewEncoder, ViewFeatures
from viewlab.datasets import matrix_ops
from viewlab.datasets.matrix_ops import Matrix
from viewlab.nn.row_hash import hash_rows
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.chunking import iter_row_chunks

MAX_REFERENCE_ROWS, MAX_PERMUTED_ROWS = 5000, 500  # bounds on time
MIN_LOG_P = -600  # keeps p-values positive
MIN_REFIT_FRACTION = 0.005  # fewer faulty rows do not change an encoder enough to fit it again


@dataclass
class ViewScores:
    """The result of `ViewAuditor` for n samples."""

    features: ViewFeatures
    z: Tensor  # (V, n, S): the statistics of `STATISTIC_NAMES`; NaN where they are not tested
    log_p: Tensor  # (V, n): 0 for an untested view, and NaN for a missing one
    issue_codes: Tensor  # (V, n): the most likely issue, as an index into `ISSUE_TYPES`
    swap_probability: Tensor  # (V, n): 0 unless many of the view's reference rows are swapped
    agreement: Tensor  # (V, n): from 0, that of a swapped view, to 1, that of a typical one

    def compute_p_values(self) -> np.ndarray:
        """Return the p-values in float64, with the shape (n, V)."""
        return np.exp(self.log_p.T.contiguous().clamp(min=MIN_LOG_P).cpu().numpy(), dtype=float)


class ViewAuditor(nn.Module):
    """Test each view of each sample against a reference of sound samples.

    `fit` takes a trusted reference. `fit_score_samples` selects the reference from the data.

    Attributes
    ----------
    reference_z : Tensor of shape (V, m, S)
        The statistics of the reference, which calibrate the p-values; NaN for a faulty view.
    is_constant : Tensor of shape (V,)
        Whether all reference rows of the view are equal.
    """

    def __init__(self, widths: Sequence[int], config: AuditConfig) -> None:
        super().__init__()
        self.config = config
        self.encoders: Any = nn.ModuleList(ViewEncoder(width, config) for width in widths)
        self.outlying_view, self.mismatch = OutlyingViewDetector(), MismatchDetector(config)
        self.swap_mixture = SwapMixture()

    @property
    def is_tested(self) -> Tensor:
        """The mask, `(V,)`, of the views with enough distinct reference rows to be tested."""
        return ~self.reference_z.isnan().all(2).all(1)

    def fit(self, views: Sequence[Matrix], trainer: Trainer) -> Self:
        """Fit to `views`, which are known to be sound."""
        rows = trainer.sample_indices(views[0].shape[0], MAX_REFERENCE_ROWS).cpu().numpy()
        self._fit(views, rows, None, trainer)
        return self

    def fit_score_samples(
        self, views: Sequence[Matrix], class_codes: np.ndarray | None, trainer: Trainer
    ) -> ViewScores:
        """Fit to the rows of `views` that are in no faulty group, and score all rows.

        `class_codes`, with -1 for no label, only keep a class from being taken for a fault.
        """
        n = views[0].shape[0]
        order = trainer.sample_indices(n, n)
        rows, other_rows = np.split(order.cpu().numpy(), [MAX_REFERENCE_ROWS])
        class_codes = np.full(n, -1) if class_codes is None else class_codes
        features, z = self._fit(views, rows, class_codes[rows], trainer)
        if len(other_rows):
            other_features = self.encode(views, other_rows)
            z = torch.cat([z, self._compute_statistics(other_features)], 1)
            pairs = zip(features, other_features, strict=True)
            features = ViewFeatures(*(torch.cat(pair, 1) for pair in pairs))
        inverse = order.argsort()
        features = ViewFeatures(*(tensor[:, inverse] for tensor in features))
        return self._build_scores(features, z[:, inverse], z[:, : len(rows)])

    def score_samples(self, views: Sequence[Matrix], adapt_to_batch: bool = False) -> ViewScores:
        """Score new samples. Without `adapt_to_batch`, no row depends on any other.

        With it, the tests that reject many rows of the batch get more weight. The weights treat
        the batch and the reference alike, so the p-values remain conformal.
        """
        features = self.encode(views, np.arange(views[0].shape[0]))
        z = self._compute_statistics(features)
        pooled_z = z[:, :: 1 + z.shape[1] // MAX_REFERENCE_ROWS], self.reference_z
        return self._build_scores(features, z, torch.cat(pooled_z, 1) if adapt_to_batch else None)

    def disable_mismatch_test(self) -> None:
        """Test only the values of each view of a new sample, and not its agreement."""
        self.mismatch.anchor_mask.zero_()
        self.reference_z[..., [UNEXPLAINED, DISAGREEMENT]] = torch.nan
        for view_index in range(len(self.encoders)):
            self.swap_mixture.discard_swaps(view_index)

    def _fit(
        self,
        views: Sequence[Matrix],
        rows: np.ndarray,
        class_codes: np.ndarray | None,
        trainer: Trainer,
    ) -> tuple[ViewFeatures, Tensor]:
        """Fit to `rows`, and return their features and statistics. Without codes, all are sound.

        Faulty rows distort the fit that detects them, so it is repeated once without them.
        """
        present = np.stack([matrix_ops.compute_presence_mask(view)[rows] for view in views])
        distinct = present & np.stack([_mask_first_copies(v, rows, trainer.device) for v in views])
        is_constant = (distinct.sum(1) == 1) & (present.sum(1) > 1)
        self.is_constant = nn.Buffer(torch.tensor(is_constant, device=trainer.device))
        testable = present & (present.sum(1, keepdims=True) >= MIN_AUDIT_SAMPLES)
        sound, stale_views, encoded = testable, list(range(len(views))), {}
        searches: list[FaultGroupSearch] = []
        for _ in range(2):
            for v in stale_views:
                fit_rows = rows[distinct[v] & sound[v]]
                if not len(fit_rows):  # the view is not tested, but its encoder needs a row
                    fit_rows = np.flatnonzero(matrix_ops.compute_presence_mask(views[v]))[:1]
                encoder = self.encoders[v].fit(views[v], fit_rows, trainer)
                encoded[v] = encoder.transform(views[v], rows)
            features = ViewFeatures(*map(torch.stack, zip(*encoded.values(), strict=True)))
            fit_mask = torch.tensor(distinct & sound, device=trainer.device)
            z = self._compute_statistics(features, fit_mask)
            if class_codes is None:
                break
            searches = self._build_searches(views, rows, class_codes, features, z)
            faulty = np.stack([search.find_faulty_rows() for search in searches])
            is_stale = (sound != testable & ~faulty).mean(1) > MIN_REFIT_FRACTION
            stale_views = np.flatnonzero(is_stale).tolist()
            sound = testable & ~faulty
            if not stale_views:
                break
        is_reference = torch.tensor(sound[..., None], device=trainer.device)
        self.reference_z = nn.Buffer(z.where(is_reference, torch.nan))
        self._fit_swap_mixture(searches)
        return features, z

    def _fit_swap_mixture(self, searches: list[FaultGroupSearch]) -> None:
        """Estimate the swaps that remain in the reference. A trusted one has no `searches`."""
        z = self.reference_z[..., DISAGREEMENT]
        min_fraction = self.config.min_swap_fraction if searches else math.inf
        mixture = self.swap_mixture.fit(z, self.mismatch.permuted_z, min_fraction)
        is_swapped = (mixture.predict_swap_probability(z) > 0.5).cpu().numpy()
        for v in np.flatnonzero(is_swapped.any(1)).tolist():
            # A class near the mean of the data agrees with nothing, but in all of its views.
            auroc = searches[v].measure_predictability(is_swapped[v], ~is_swapped[v])
            if auroc > self.config.dominant_auroc:
                mixture.discard_swaps(v)

    def encode(self, views: Sequence[Matrix], rows: np.ndarray) -> ViewFeatures:
        """Return the features of the `rows` of all `views`."""
        encoded = (e.transform(view, rows) for e, view in zip(self.encoders, views, strict=True))
        return ViewFeatures(*map(torch.stack, zip(*encoded, strict=True)))

    def _compute_statistics(self, features: ViewFeatures, fit_mask: Tensor | None = None) -> Tensor:
        """Return the z-scores, `(V, n, S)`. First fit the detectors to any `fit_mask`."""
        config = self.config
        if fit_mask is not None:
            min_scale = features.measures.new_tensor(config.min_scale)
            self.outlying_view.fit(features.measures, fit_mask, min_scale)
            self.mismatch.fit(features.embedding, fit_mask, min_scale)
        z = self.outlying_view.score_samples(features.measures)
        is_inlier = z.abs().amax(2) < config.outlier_z  # false where z is NaN
        # An outlying view tests no other, unless most views of its sample are outlying.
        is_tested = ~z[..., SIZE].isnan()
        is_predictor = is_inlier | (is_tested & (2 * is_inlier.sum(0) < is_tested.sum(0)))
        disagreement = self.mismatch.score_samples(features.embedding, is_predictor)
        if fit_mask is not None:
            self.outlying_view.fit_unexplained(z, disagreement, fit_mask)
        unexplained = self.outlying_view.score_unexplained(z, disagreement)
        return torch.cat([z, unexplained, disagreement], 2)

    def _build_searches(
        self,
        views: Sequence[Matrix],
        rows: np.ndarray,
        class_codes: np.ndarray,
        features: ViewFeatures,
        z: Tensor,
    ) -> list[FaultGroupSearch]:
        """Return the search for faulty groups among the `rows` of each view."""
        embeddings = truncate_embeddings(features.embedding).cpu().numpy()
        classes, sizes = np.unique(class_codes[class_codes >= 0], return_counts=True)
        labels = (class_codes[:, None] == classes[sizes >= MIN_VALUE_COUNT]).astype(np.float32)
        bounded_z = (z[..., :ROUGHNESS] / self.config.outlier_z).tanh().nan_to_num().cpu().numpy()
        return [
            FaultGroupSearch(
                z=test_z,
                content=np.hstack([*np.delete(embeddings, v, axis=0), labels]),
                other_z=np.hstack([*np.delete(bounded_z, v, axis=0), labels[:, :0]]),
                score_permuted_rows=functools.partial(self._score_permuted_rows, v, views[v], rows),
                view_count=len(views),
                config=self.config,
            )
            for v, test_z in enumerate(one_sided_tests.split_tails(z).cpu().numpy())
        ]

    def _score_permuted_rows(self, view_index: int, view: Matrix, rows: np.ndarray) -> np.ndarray:
        """Return the tests' z-scores for rows with only the marginal distributions of `view`."""
        rows = rows[matrix_ops.compute_presence_mask(view)[rows]][:MAX_PERMUTED_ROWS]
        x = matrix_ops.get_dense_rows(view, rows)
        # A value that occurs once, such as a typing error, is not part of a marginal distribution.
        sorted_x = np.sort(np.nan_to_num(x, nan=0), axis=0)
        x = np.random.default_rng(0).permuted(x.clip(sorted_x[1], sorted_x[-2]), axis=0)
        measures = self.encoders[view_index].transform(x, np.arange(len(x))).measures
        z = self.outlying_view.score_samples(measures)[view_index]
        return one_sided_tests.split_tails(F.pad(z, (0, 2), value=torch.nan)).cpu().numpy()

    def _build_scores(
        self, features: ViewFeatures, z: Tensor, pooled_z: Tensor | None
    ) -> ViewScores:
        """Return the p-values and issue types. The tests' weights are equal, or fit `pooled_z`."""
        compute = functools.partial(
            one_sided_tests.compute_surprisal, tail_scale=self.config.tail_scale
        )
        pooled = None if pooled_z is None else compute(pooled_z)
        log_p = compute_conformal_log_p(compute(z), compute(self.reference_z), pooled)
        disagreement = z[..., DISAGREEMENT]
        swap_z = self.swap_mixture.swap_z[:, None].clamp(min=MIN_RANKED_SWAP_Z)
        return ViewScores(
            features,
            z,
            log_p=log_p.where(~features.measures[..., SIZE].isnan(), torch.nan),
            issue_codes=one_sided_tests.classify_issues(z, self.config.outlier_z),
            swap_probability=self.swap_mixture.predict_swap_probability(disagreement),
            agreement=(1 - disagreement.nan_to_num() / swap_z).clamp(0, 1),
        )


def _mask_first_copies(view: Matrix, rows: np.ndarray, device: torch.device) -> np.ndarray:
    """Return the mask of the `rows` of `view` that equal no earlier one."""
    hashes = [
        hash_rows(torch.tensor(matrix_ops.get_dense_rows(view, rows[chunk]), device=device))
        for chunk in iter_row_chunks(len(rows), view.shape[1], device)
    ]
    first_indices = np.unique(torch.cat(hashes).cpu().numpy(), return_index=True)[1]
    return np.bincount(first_indices, minlength=len(rows)) > 0
