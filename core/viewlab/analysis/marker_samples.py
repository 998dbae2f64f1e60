"""The samples on which markers are tested: independent, and without their nuisance variation.

Shapes: n rows, m samples, d features of one view, C classes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from viewlab.analysis.class_contrasts import LabeledView
from viewlab.datasets import covariates, matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.preprocessing import size_factors
from viewlab.preprocessing.rank_estimation import compute_row_scales, count_factors

KURTOSIS_THRESHOLD = 5.0  # a feature above it is rank-transformed; a Gaussian has 3
MIN_RANKED_COUNT = 5  # the ranks of lower counts depend on the size factor, through their ties
MAX_FACTORS = 20
NUISANCE_P_VALUE = 0.005  # a factor is a nuisance unless its association with class is below this
MAX_CONTROL_Z_SCORE = 3.0  # a feature above it is not used to estimate a nuisance


@dataclass
class Samples:
    """The labelled rows, with those of the same group and class combined into one sample."""

    membership: sparse.csr_array  # (m, n)
    y: np.ndarray  # (m,)
    strata: np.ndarray  # (m,): the covariates of a sample's first row
    design: sparse.csr_array  # (n, k): the covariates of each row, as regressors
    class_count: int

    @classmethod
    def from_rows(
        cls,
        data: Dataset,
        group_ids: np.ndarray,
        covariate_names: list[str],
        max_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Return at most `max_count` samples. The largest classes are subsampled first."""
        class_codes, class_count = data.class_codes, len(data.classes)
        rows = np.flatnonzero(class_codes >= 0)
        sample_indices, keys = pd.factorize(group_ids[rows] * class_count + class_codes[rows])
        y, first_rows = keys % class_count, rows[np.unique(sample_indices, return_index=True)[1]]
        rank_in_class = pd.Series(rng.random(len(y))).groupby(y).rank().to_numpy()
        kept = np.sort(np.argsort(rank_in_class, kind="stable")[:max_count])
        membership = sparse.csr_array(
            (np.ones(len(rows), np.float32), (sample_indices, rows)), (len(y), len(data))
        )
        strata, measurements = covariates.encode_covariates(data, covariate_names)
        indicators = sparse.eye_array(strata.max() + 1, format="csr")[strata]
        design = sparse.hstack([indicators, sparse.csr_array(measurements)], format="csr")
        return cls(membership[kept], y[kept], strata[first_rows[kept]], design, class_count)

    def prepare_view(self, view: matrix_ops.Matrix) -> tuple[LabeledView, LabeledView | None]:
        """Return the features of `view`, and the logarithm of its size factors if it has any."""
        rows = np.unique(self.membership.indices)
        x = matrix_ops.densify(view[rows], "Finding markers")
        if not (model := _fit_shared_size_model(x)):
            return _remove_nuisance_factors(self._prepare_values(x, rows)), None
        is_rankable = model.means >= MIN_RANKED_COUNT
        # Markers that all increase in one class would bias the factors, and so all other features.
        factors = model.compute_factors(x)
        is_control = _select_controls(self._prepare_values(x / factors[:, None], rows, is_rankable))
        factors = model._replace(weights=model.weights * is_control).compute_factors(x)
        features = self._prepare_values(x / factors[:, None], rows, is_rankable)
        log_factors = np.where(matrix_ops.compute_presence_mask(x), np.log(factors), np.nan)
        return _remove_nuisance_factors(features), self._prepare_values(log_factors[:, None], rows)

    def _prepare_values(
        self, values: np.ndarray, rows: np.ndarray, is_rankable: np.ndarray | bool = True
    ) -> LabeledView:
        """Average the `values` of `rows` within each sample, and regress out the covariates."""
        membership = self.membership[:, rows]
        observed_counts = membership @ (~np.isnan(values)).astype(np.float32)
        has_view = observed_counts.any(axis=1)
        membership, observed_counts = membership[has_view], observed_counts[has_view]
        sums = membership @ np.nan_to_num(values - np.fmin.reduce(values), copy=False)
        is_observed, strata = observed_counts > 0, pd.factorize(self.strata[has_view])[0]
        z = _compute_scores(sums / observed_counts.clip(min=1), is_observed, is_rankable)
        view = LabeledView(z, self.y[has_view], strata, self.class_count)
        if self.design.shape[1] == 1 or not len(z):
            return view
        design = membership @ self.design[rows]
        regressors = design[:, np.unique(design.indices)].toarray() / membership.sum(1)[:, None]
        # A missing value is imputed within its stratum, so that it does not reveal the stratum.
        imputed = np.where(is_observed, z, _compute_stratum_means(z, is_observed, strata))
        residual = _regress_out(replace(view, x=imputed), regressors / abs(regressors).max(0)).x
        return replace(view, x=residual - _compute_stratum_means(residual, True, strata))


def _fit_shared_size_model(x: np.ndarray) -> size_factors.SizeModel | None:
    """Return the model of the sizes of the rows of `x`, if they are counts that have sizes."""
    if (counts := size_factors.sample_count_rows(x)) is None:
        return None
    model = size_factors.fit_size_model(counts)
    return model if size_factors.is_size_shared(counts, model.compute_factors(counts)) else None


def _compute_scores(
    x: np.ndarray, is_observed: np.ndarray, is_rankable: np.ndarray | bool
) -> np.ndarray:
    """Return the z-scores of the non-negative `x`, or normal scores where it is heavy-tailed."""
    from scipy.stats import rankdata

    z = _standardize(x / np.maximum(x.max(axis=0, initial=0), 1e-30), is_observed)
    is_heavy_tailed = np.square(np.square(z)).sum(axis=0) > KURTOSIS_THRESHOLD * len(z)
    if (is_ranked := is_heavy_tailed & is_rankable).any():  # a few values would set the variance
        ranks = rankdata(np.where(is_observed, x, np.inf)[:, is_ranked], axis=0) - 0.5
        quantiles = ranks / is_observed[:, is_ranked].sum(axis=0)
        normal_scores = special.ndtri(quantiles.clip(max=1 - 1e-6))
        z[:, is_ranked] = _standardize(normal_scores, is_observed[:, is_ranked])
    return z


def _compute_stratum_means(
    x: np.ndarray, is_observed: np.ndarray | bool, strata: np.ndarray
) -> np.ndarray:
    """Return, for each value of `x`, the mean of its feature's observed values in its stratum."""
    means = pd.DataFrame(np.where(is_observed, x, np.nan)).groupby(strata).mean()
    return np.nan_to_num(means.to_numpy())[strata]


def _select_controls(view: LabeledView) -> np.ndarray:
    """Return the mask of the features that show no sign of being markers; at least half do."""
    max_z_scores = np.abs(view.compute_observed_z_scores()).max(axis=0)
    return max_z_scores <= max(MAX_CONTROL_Z_SCORE, np.median(max_z_scores))


def _standardize(x: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return the z-scores of `x`, with 0 for unobserved values and for constant features."""
    mean = (x * is_observed).sum(axis=0, dtype=float) / is_observed.sum(axis=0).clip(min=1)
    x = (x - mean) * is_observed
    std = np.sqrt(np.square(x).sum(axis=0) / max(1, len(x)))
    return (x / np.where(std > 1e-6, std, np.inf)).astype(np.float32)


def _remove_nuisance_factors(view: LabeledView) -> LabeledView:
    """Regress out the principal components that are unrelated to the classes and mask markers."""
    from sklearn.utils.extmath import randomized_svd

    x, (m, d), C = view.x, view.x.shape, np.count_nonzero(view.class_sizes)
    if min(m - C, d) < 3 or C < 2 or not x.any():
        return view
    rescaled = x * compute_row_scales(np.square(x).sum(axis=1))[:, None]
    components = randomized_svd(rescaled, min(MAX_FACTORS, m, d), n_iter=3, random_state=0)[2].T
    squares = np.square(rescaled)
    factor_count = count_factors(
        rescaled @ components, components, squares.sum(axis=1), squares.sum(axis=0)
    )
    components = components[:, :factor_count]
    scores = x @ components
    # One-way ANOVA of each factor's scores, with a Bonferroni correction.
    class_sums = replace(view, x=scores).sum_by_class(view.y[None])[0]
    between_class_energy = (np.square(class_sums) / view.class_sizes.clip(min=1)).sum(axis=0)
    eta_squared = between_class_energy / np.square(scores).sum(axis=0)
    p_values = special.betaincc((C - 1) / 2, (m - C) / 2, eta_squared.clip(0, 1))
    is_nuisance = p_values > NUISANCE_P_VALUE / max(1, len(p_values))
    if not is_nuisance.any():
        return view
    # A factor that is estimated from markers would transfer their effect to other features, so
    # the factors are estimated again from the features with small z-scores.
    is_control = _select_controls(_regress_out(view, scores[:, is_nuisance]))
    control_scores = x[:, is_control] @ np.linalg.pinv(components[is_control]).T
    return _regress_out(view, control_scores[:, is_nuisance])


def _regress_out(view: LabeledView, regressors: np.ndarray) -> LabeledView:
    """Return the standardised least-squares residual of `view` on `regressors`, of shape (m, k)."""
    residual = view.x - regressors @ np.linalg.lstsq(regressors, view.x)[0]
    return replace(view, x=_standardize(residual, np.ones((len(residual), 1), bool)))
