"""Marker selection: the features that distinguish each class, tested against permuted labels.

Shapes: m samples, d features of one view, C classes, R permutations or bootstrap resamples.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from viewlab.analysis.class_contrasts import LabeledView, compute_information
from viewlab.analysis.dependent_rows import find_dependent_rows
from viewlab.analysis.marker_samples import Samples
from viewlab.datasets import grouping
from viewlab.datasets.covariates import resolve_covariates
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.loader import as_dataset
from viewlab.errors import DataError
from viewlab.settings import SEED
from viewlab.text import format_feature_name, format_list

FDR = 0.05  # the false discovery rate within each class
PERMUTATION_COUNT = 199  # nothing is selected unless the data exceeds every permutation
BOOTSTRAP_COUNT = 100
MIN_STABILITY = 0.6  # the fraction of bootstrap resamples in which a marker must be significant
MIN_MARGIN_Z_SCORE = 2.0  # by which a class must also differ from most other classes, pairwise
MIN_SIZE_Z_SCORE = 3.5  # at which a difference in the size factors is reported
MIN_INFORMATION = 4  # about the number of samples outside the main stratum of their class
MAX_REPORTED_FRACTION = 0.8
Z_BIN_WIDTH, Z_BIN_COUNT = 0.02, 1000  # of the histograms of z-scores

# These limits bound the time and the memory.
MAX_CELLS = 2e7  # sets the size of the subsample, within the following range
MIN_SUBSAMPLE_SIZE, MAX_SUBSAMPLE_SIZE = 1000, 5000
MAX_CLASS_FEATURE_PAIRS = 5e6


class MarkerResult(NamedTuple):
    """The table of `markers`, and sentences on the confounders that it was adjusted for."""

    table: pd.DataFrame
    notes: list[str]
    warning: str  # the note that some classes cannot be tested, or an empty string

    def format_summary(self) -> str:
        """Return the number of selected features and classes, followed by the `notes`."""
        return " ".join([_format_counts(self.table), *self.notes])


def markers(
    data: Any,
    *,
    groups: str | bool | None = None,
    covariates: Sequence[str] | bool | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Find the features that distinguish each class from the others.

    Parameters
    ----------
    data : Dataset, str or path
        Data with class labels. A string or a path is passed to `viewlab.load`.
    groups : str or False, optional
        The annotation that identifies subjects, as for `viewlab.train`. The rows with the same
        subject and class are averaged into one sample, as are near duplicates and blocks of a
        time series.
    covariates : list of str or False, optional
        The annotations on which the tests are conditional. The default is those with a name such
        as `batch`, `plate` or `site`. False or an empty list selects none.
    seed : int, default=0
        The seed for the permutations and the bootstrap.

    Returns
    -------
    DataFrame with n_classes × n_features rows
        The selected markers come first. The columns are `view`, `feature` and `class`; `effect`,
        Cohen's d of the class against the rest; `stability`, the fraction of bootstrap resamples
        in which the feature is significant; and `selected`, at a false discovery rate of 5%
        against permuted labels. `attrs["notes"]` lists what the tests were adjusted for.

    Warns
    -----
    UserWarning
        If a class cannot be separated from the covariates.
    """
    result = find_markers(as_dataset(data), groups, covariates, seed)
    if result.warning:
        warnings.warn(result.warning, stacklevel=2)
    result.table.attrs["notes"] = result.notes
    return result.table


def _format_counts(table: pd.DataFrame) -> str:
    selected, class_count = table[table["selected"]], table["class"].nunique()
    feature_count = len(table) // class_count
    if selected.empty:
        return (
            f"None of the {feature_count:,} features tells a class apart better than it does with "
            "permuted labels."
        )
    marker_count = len(selected.drop_duplicates(["view", "feature"]))
    verb = "tells" if marker_count == 1 else "tell"
    return (
        f"{marker_count:,} of the {feature_count:,} features {verb} a class apart, for "
        f"{selected['class'].nunique():,} of the {class_count:,} classes. The false discovery rate "
        f"within each class is at most about {FDR:.0%}."
    )


def find_markers(
    data: Dataset, groups: grouping.GroupColumn, covariates: Sequence[str] | bool | None, seed: int
) -> MarkerResult:
    """Compute the result of `markers`, without emitting its warning."""
    rng = np.random.default_rng(SEED.validate("seed", seed))
    group_column = grouping.resolve_group_column(data, groups)
    covariate_names = resolve_covariates(data, covariates)
    class_count = len(data.classes)
    feature_count = sum(view.shape[1] for view in data.views.values())
    if class_count < 2:
        raise DataError(
            f"Marker selection requires labels of at least two classes, but {data.name} has "
            f"{class_count}."
        )
    if class_count * feature_count > MAX_CLASS_FEATURE_PAIRS:
        raise DataError(
            f"Marker selection tests at most {MAX_CLASS_FEATURE_PAIRS:,.0f} pairs of a class and a "
            f"feature, but {data.name} has {class_count:,} classes and {feature_count:,} features. "
            "Use fewer views or features."
        )
    max_samples = int(np.clip(MAX_CELLS / feature_count, MIN_SUBSAMPLE_SIZE, MAX_SUBSAMPLE_SIZE))
    dependent_rows = find_dependent_rows(data, group_column)
    samples = Samples.from_rows(data, dependent_rows.group_ids, covariate_names, max_samples, rng)
    views, notes, warning = [], [], ""
    for name, values in data.views.items():
        view, sizes = samples.prepare_view(values)
        views.append(view)
        if sizes:
            differs = np.abs(sizes.compute_observed_z_scores()).max() > MIN_SIZE_Z_SCORE
            remark = ", because the classes differ in total count (library size)" if differs else ""
            notes.append(f"The counts of {name} are divided by size factors{remark}.")
    if time_blocks := dependent_rows.time_blocks:
        notes.append(f"{time_blocks.describe_dependence()}, so contiguous blocks are permuted.")
    if covariate_names:
        largest_view = max(views, key=lambda view: len(view.y))
        note, is_confounded = _describe_confounding(largest_view, covariate_names)
        notes.append(note)
        warning = note if is_confounded else ""
    return MarkerResult(_build_marker_table(data, _test_features(views, rng)), notes, warning)


def _test_features(views: list[LabeledView], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the `effect`, `stability` and `selected` of each class and feature of all `views`."""
    z_scores = np.hstack([view.compute_observed_z_scores() for view in views])  # (C, all features)
    thresholds, is_globally_significant = _run_permutation_test(views, z_scores, rng)
    stability = np.hstack([_compute_stability(view, thresholds, rng) for view in views])
    is_class_specific = np.hstack([_compute_specificity_mask(view) for view in views])
    is_significant = is_globally_significant & (np.abs(z_scores) >= thresholds)
    return {
        "effect": np.hstack([_compute_effect_sizes(view) for view in views]),
        "stability": stability,
        "selected": is_significant & (stability >= MIN_STABILITY) & is_class_specific,
    }


def _describe_confounding(view: LabeledView, covariate_names: list[str]) -> tuple[str, bool]:
    """Return a sentence on the covariates, and whether they leave some class untestable."""
    names = format_list(covariate_names, "covariate")
    unconditional = compute_information(view.class_sizes)
    is_confounded = view.information < np.minimum(MIN_INFORMATION, unconditional / 2)
    if is_confounded.any():
        subject = "The classes" if is_confounded.all() else f"{is_confounded.sum()} of the classes"
        return f"{subject} cannot be separated from {names}, so their markers may be missed.", True
    fraction = view.information.sum() / max(1e-9, unconditional.sum())
    sentence = f"Features are compared only among samples with the same {names}"
    if fraction < MAX_REPORTED_FRACTION:
        sentence += f", which leaves {fraction:.0%} of the information on the classes"
    return f"{sentence}.", False


def _run_permutation_test(
    views: list[LabeledView], z_scores: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Compare the observed `z_scores`, of shape (C, all features), with those of permuted labels.

    Return the (C, 1) thresholds on |z| that control the false discovery rate, and whether the
    largest observed z-score exceeds that of every permutation.
    """
    class_count = len(z_scores)
    null_counts = np.zeros((class_count, Z_BIN_COUNT))
    null_maxima = np.zeros((PERMUTATION_COUNT, class_count))
    for view in views:
        labels = view.permute_labels(PERMUTATION_COUNT, rng)
        for chunk in view.iter_replicate_chunks(PERMUTATION_COUNT):
            null_z_scores = np.abs(view.compute_z_scores(labels[chunk]))
            null_counts += _count_exceedances(null_z_scores)
            null_maxima[chunk] = np.maximum(null_maxima[chunk], null_z_scores.max(axis=2))
    observed_counts = _count_exceedances(np.abs(z_scores)[None])
    controls_fdr = null_counts / PERMUTATION_COUNT <= FDR * observed_counts.clip(min=1)
    first_bins = np.where(controls_fdr.any(axis=1), controls_fdr.argmax(axis=1), Z_BIN_COUNT)
    # Small classes reach larger z-scores by chance, so each class's maxima are standardised.
    maxima = np.vstack([np.abs(z_scores).max(axis=1), null_maxima])  # the observed row is first
    statistics = ((maxima - maxima.mean(axis=0)) / (maxima.std(axis=0) + 1e-6)).max(axis=1)
    return Z_BIN_WIDTH * first_bins[:, None], bool(statistics[0] > statistics[1:].max())


def _count_exceedances(magnitudes: np.ndarray) -> np.ndarray:
    """Return how many (R, C, d) `magnitudes` reach each bin, as a (C, Z_BIN_COUNT) array."""
    class_count = magnitudes.shape[1]
    bins = (magnitudes / Z_BIN_WIDTH).astype(np.int32).clip(max=Z_BIN_COUNT - 1)
    bins = bins + Z_BIN_COUNT * np.arange(class_count)[:, None]
    counts = np.bincount(bins.ravel(), minlength=class_count * Z_BIN_COUNT)
    return counts.reshape(class_count, Z_BIN_COUNT)[:, ::-1].cumsum(axis=1)[:, ::-1]


def _compute_effect_sizes(view: LabeledView) -> np.ndarray:
    """Return Cohen's d of each class against the rest, of shape (C, d)."""
    m = max(3, len(view.y))
    r = view.compute_observed_z_scores().astype(float) / np.sqrt(m - 1)  # partial correlation
    return r / np.sqrt(
        (1 - r**2).clip(min=1e-4) * (view.information * (m - 1)).clip(min=1) / m / (m - 2)
    )


def _compute_specificity_mask(view: LabeledView) -> np.ndarray:
    """Return the (C, d) mask of where a class differs from most other classes.

    A feature that is high in one class makes every other class lower than the rest, but is not a
    marker of those classes.
    """
    sizes, m = view.class_sizes, len(view.y)
    is_nonempty = sizes[:, 0] > 0
    class_count = is_nonempty.sum()
    # Centring within the strata shrinks the mean of a class that has its own strata.
    inflation = compute_information(sizes) / view.information.clip(min=1e-9)
    sums = view.sum_by_class(view.y[None])[0]
    means = inflation * sums / sizes.clip(min=1)
    if class_count < 2:
        return np.zeros(means.shape, bool)
    sorted_means, median_index = np.sort(means[is_nonempty], axis=0), (class_count - 1) // 2
    lower_median, upper_median = sorted_means[median_index], sorted_means[-1 - median_index]
    margins = np.where(means > 0, means - lower_median, upper_median - means)
    within_variance = (m - (sums * means).sum(axis=0)).clip(min=0) / max(1, m - class_count)
    inverse_sizes = 1 / sizes.clip(min=1) + 1 / np.median(sizes[is_nonempty])
    standard_errors = np.sqrt(within_variance * inverse_sizes * inflation)
    differences_from_rest = np.abs(means) * m / (m - sizes)
    return (margins > MIN_MARGIN_Z_SCORE * standard_errors) & (2 * margins > differences_from_rest)


def _compute_stability(
    view: LabeledView, thresholds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the (C, d) fraction of resamples that reach `thresholds` with the observed sign."""
    weights = np.zeros((BOOTSTRAP_COUNT, len(view.y)))
    cells = view.strata * view.class_count + view.y
    for cell in np.unique(cells):
        is_member = cells == cell
        size = np.count_nonzero(is_member)
        weights[:, is_member] = rng.multinomial(size, np.full(size, 1 / size), BOOTSTRAP_COUNT)
    labels = np.tile(view.y, (BOOTSTRAP_COUNT, 1))
    signs = np.sign(view.compute_observed_z_scores())
    significant_counts = [
        (view.compute_z_scores(labels[chunk], weights[chunk]) * signs >= thresholds).sum(axis=0)
        for chunk in view.iter_replicate_chunks(BOOTSTRAP_COUNT)
    ]
    return np.sum(significant_counts, axis=0) / BOOTSTRAP_COUNT


def _build_marker_table(data: Dataset, statistics: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a row for each class and feature, sorted by selection, class and absolute effect."""
    widths = [view.shape[1] for view in data.views.values()]
    feature_names = [
        format_feature_name(data.feature_names.get(name), index)
        for name, width in zip(data.views, widths, strict=True)
        for index in range(width)
    ]
    class_codes, feature_indices = np.indices(statistics["effect"].shape).reshape(2, -1)
    columns = {
        "view": np.repeat(np.array(list(data.views), object), widths)[feature_indices],
        "feature": np.array(feature_names, object)[feature_indices],
        "class": data.classes[class_codes],
        **{name: values.ravel() for name, values in statistics.items()},
    }
    order = np.lexsort([-np.abs(columns["effect"]), class_codes, ~columns["selected"]])
    return pd.DataFrame({name: values[order] for name, values in columns.items()})
