"""The statistics and the arithmetic for scaling one view. `Scaler` applies it to every view."""

import math

import torch
from torch import Tensor, nn

from viewlab.preprocessing.settings import is_sparse_count_view
from viewlab.text import format_count

MAX_Z_SCORE = 1e4  # keeps every square far from overflow
IDENTITY, SQUARE_ROOT, TF_IDF = 0, 1, 2  # the transformation that precedes standardisation
ROBUST_ITERATIONS = 4

# The following thresholds are heuristics, and were not tuned.
MIN_SKEWNESS = 0.5  # of non-negative values that are given square roots
# These detect a measurement among sparse counts.
MIN_DENSE_FRACTION = 0.5  # of the rows, in which a dense feature is non-zero
MIN_DOMINANT_FRACTION = 0.25  # of a row's squared norm
MIN_MEASUREMENT_LOG_STD = 0.4
MAX_SMALL_UNIT_RATIO = 0.1  # to the magnitude of the median feature
MIN_NONZERO_COUNT = 10


def compute_robust_row_weights(energy: Tensor) -> Tensor:
    """Return weights that sum to 1 and are low for rows whose `energy` (mean square) is high."""
    # The unique values keep duplicates, such as mean-imputed rows, from setting the reference.
    reference_energy = energy.quantile(0.25).maximum(energy.unique().quantile(0.25) / 2)
    weights = (energy / (2 * reference_energy + 1e-20)).clamp(min=1) ** -2
    return weights / weights.sum()


class ViewScaler(nn.Module):
    """Transform and standardise one view. A missing value becomes the mean of its feature.

    The names of the buffers are keys in saved models.

    Attributes
    ----------
    shape : Tensor of shape ()
        The transformation: `IDENTITY`, `SQUARE_ROOT` or `TF_IDF`.
    rarity : Tensor of shape (n_features,)
        The inverse document frequency (idf), or 0 for a measurement among the counts.
    unit : Tensor of shape (n_features,)
        The scale in which `mean` and `spread` are expressed.
    mean : Tensor of shape (n_features,)
        The weighted mean of each transformed feature.
    spread : Tensor of shape (n_features,)
        Its weighted standard deviation, or infinity for a constant feature.
    """

    shape: Tensor
    rarity: Tensor
    unit: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shape", torch.tensor(IDENTITY))
        for name in ("rarity", "unit", "mean", "spread"):
            self.register_buffer(name, torch.ones(width))

    def fit(self, x: Tensor, is_adaptive: bool, is_robust: bool) -> Tensor:
        """Fit the statistics of the rows `x`.

        Parameters
        ----------
        x : Tensor of shape (n_samples, n_features)
            The values, with NaN where missing.
        is_adaptive : bool
            Whether to select a transformation from the distribution of `x`.
        is_robust : bool
            Whether to downweight rows of high energy, so that noise does not set the scale.

        Returns
        -------
        Tensor of shape (n_samples,)
            The weights of the rows in the statistics, which sum to 1.
        """
        if is_adaptive:
            self._select_transformation(x.nan_to_num())
        x = self._apply_transformation(x)
        observed = x.isfinite().float()
        minimum, maximum = x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)
        is_variable = maximum > minimum
        # Dividing by the largest absolute value keeps the squares in range at any scale.
        self.unit = torch.where(is_variable, torch.maximum(maximum, -minimum), 1)
        is_count = self.count_feature_mask
        self.unit[is_count] = 1
        x = (x / self.unit).nan_to_num_().mul_(is_variable)

        weights = torch.full_like(x[:, 0], 1 / len(x))
        squared_deviations = torch.empty_like(x)
        iteration_count = ROBUST_ITERATIONS if is_robust else 1
        for iteration in range(iteration_count):
            total_weight = (weights @ observed).clamp(min=1e-30)
            self.mean = weights @ x / total_weight
            torch.sub(x, self.mean, out=squared_deviations).mul_(observed).square_()
            variance = weights @ squared_deviations / total_weight
            if iteration == 0:
                unweighted_variance = variance
            # Counts have one pooled variance, so rare words are not amplified. The lower bound
            # does the same for a feature that varies only in downweighted rows.
            variance_ratio = (variance / unweighted_variance).nanmedian().nan_to_num()
            min_variance = 0.25 * variance_ratio * unweighted_variance
            pooled_variance = variance[is_count].mean()
            variance = torch.where(is_count, pooled_variance, variance.maximum(min_variance))
            precision = torch.where(is_variable & (variance > 1e-30), 1 / variance, 0)
            if iteration < iteration_count - 1:
                energy = squared_deviations @ precision / observed.sum(1)
                weights = compute_robust_row_weights(energy)
        self.spread = torch.where(precision > 0, variance.sqrt(), torch.inf)
        return weights

    def standardize(self, x: Tensor) -> Tensor:
        """Return the z-scores of `x`, clipped to ±`MAX_Z_SCORE`, with 0 for missing values."""
        z = (self._apply_transformation(x) / self.unit).sub_(self.mean).div_(self.spread)
        return z.nan_to_num_().clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)

    def unstandardize(self, z: Tensor) -> Tensor:
        """Convert the z-scores `z` to the units of the data; counts only up to each row's norm."""
        x = z * self.feature_std + self.mean * self.unit
        if self.shape == TF_IDF:
            return x / self.rarity.where(self.count_feature_mask, 1)
        return x * x.abs() if self.shape == SQUARE_ROOT else x

    @property
    def feature_std(self) -> Tensor:
        """The standard deviation of each transformed feature, or 0 for a constant feature."""
        return self.spread.nan_to_num(posinf=0) * self.unit

    @property
    def count_feature_mask(self) -> Tensor:
        """The mask, of shape (n_features,), of the features that are transformed with tf-idf."""
        return (self.rarity > 0) & (self.shape == TF_IDF)

    def describe_steps(self) -> list[str]:
        """Return a phrase for the transformation that precedes standardisation, if there is one."""
        if self.shape != TF_IDF:
            return ["square roots"] if self.shape == SQUARE_ROOT else []
        if self.count_feature_mask.all():
            return ["tf-idf"]
        measurements = format_count(int((~self.count_feature_mask).sum()), "feature")
        return [f"tf-idf, but for {measurements} unlike counts"]

    def _select_transformation(self, x: Tensor) -> None:
        """Set `shape`, and for sparse counts `rarity`, from the non-negative rows of `x`."""
        # Noise makes a row dense and partly negative, so a quarter of the rows is sufficient.
        nonnegative_rows = x[(x >= 0).all(1)]
        if len(nonnegative_rows) < max(10, len(x) / 4):
            return
        nonzero = (nonnegative_rows > 0).float()
        if is_sparse_count_view(x.shape[1], float(nonzero.mean())):
            self.shape.fill_(TF_IDF)
            idf = ((len(nonzero) + 1) / (nonzero.sum(0) + 0.5)).log()
            idf = idf.clamp(min=-math.log(MIN_DENSE_FRACTION))
            self.rarity = idf * ~_detect_measurements(nonnegative_rows, nonzero, idf)
            return
        # Zero-mean noise does not change the mean. In signed data, the non-negative rows have a
        # higher mean than all rows, and are skewed only because they are truncated at 0.
        maximum = nonnegative_rows.amax(0)
        deviations = nonnegative_rows / maximum
        if ((x / maximum).mean(0) / deviations.mean(0)).nanmedian() < 0.5:
            return
        deviations -= deviations.mean(0)
        squares = deviations.square()
        skewness = (squares * deviations).mean(0) / squares.mean(0) ** 1.5
        if skewness.nanmedian() > MIN_SKEWNESS:
            self.shape.fill_(SQUARE_ROOT)

    def _apply_transformation(self, x: Tensor) -> Tensor:
        """Return `x` after the transformation in `shape`, which preserves signs."""
        if self.shape == SQUARE_ROOT:
            return x.abs().sqrt_().copysign_(x)
        if self.shape == TF_IDF:
            tf_idf = x.abs().log1p_().copysign_(x).mul_(self.rarity)
            # Symmetric noise cancels in the signed sum of squares, so normalisation does not
            # shrink a noisy row, and the row remains detectable as noisy.
            signed_squares = tf_idf * tf_idf.abs()
            squared_norm = signed_squares.nansum(1, keepdim=True)
            min_squared_norm = 0.02 * signed_squares.abs_().nansum(1, keepdim=True)
            norm = squared_norm.maximum(min_squared_norm).sqrt_().clamp_(min=1e-18)
            return tf_idf.div_(norm).where(self.rarity > 0, x)
        return x


def _detect_measurements(x: Tensor, nonzero: Tensor, idf: Tensor) -> Tensor:
    """Return the mask of the features, such as an age, whose magnitude tf-idf would erase.

    `x` holds non-negative sparse counts, and `nonzero` is 1 where `x` is positive. Both have the
    shape (n_samples, n_features).
    """
    nonzero_counts = nonzero.sum(0).clamp(min=1)
    # A dense count grows with the row's total, so dividing by the total reduces its variation.
    is_dense = nonzero_counts > MIN_DENSE_FRACTION * len(x)
    dense_values, row_totals = x[:, is_dense], x @ (~is_dense).float() + 1
    raw_variation = _compute_relative_second_moment(dense_values)
    normalized_variation = _compute_relative_second_moment(dense_values / row_totals[:, None])
    is_dense_measurement = is_dense.masked_scatter(is_dense, raw_variation <= normalized_variation)
    # Dividing by a row's norm also erases a feature that dominates the norm.
    squares = (x.log1p() * idf * ~is_dense_measurement).square_()
    norm_fraction = (1 / squares.sum(1).clamp(min=1e-30)) @ squares / nonzero_counts
    is_dominant = norm_fraction > MIN_DOMINANT_FRACTION
    log_values = x.where(x > 0, 1).log_()
    log_mean = log_values.sum(0) / nonzero_counts
    log_variance = log_values.square_().sum(0) / nonzero_counts - log_mean.square()
    is_variable = log_variance > MIN_MEASUREMENT_LOG_STD**2
    # The pooled variance of the counts would suppress a feature in much smaller units.
    median_log_mean = log_mean[nonzero.any(0)].nanmedian()
    has_small_units = log_mean < median_log_mean + math.log(MAX_SMALL_UNIT_RATIO)
    is_measurement = (is_dominant & is_variable) | has_small_units
    return is_dense_measurement | (is_measurement & (nonzero_counts >= MIN_NONZERO_COUNT))


def _compute_relative_second_moment(x: Tensor) -> Tensor:
    """Return E[x²] / E[x]² of each column, which is 1 plus its squared coefficient of variation."""
    return x.square().mean(0) / x.mean(0) ** 2
