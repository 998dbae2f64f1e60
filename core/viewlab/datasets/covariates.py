"""The annotations that can confound a conclusion: the batch and the time of each sample."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError

MIN_MEAN_BATCH_SIZE = 3  # a column with more distinct values identifies samples
MIN_TIME_VALUE_COUNT = 20  # with fewer, the values are the time points of an experiment
MAX_NUMERIC_LEVELS = 10  # a numeric covariate with more distinct values is a measurement
QUANTILE_COUNT = 4  # the strata of a measurement

_BATCH_PATTERN = re.compile(
    r"(?i)(.*[\W_]|.*(?-i:(?=[A-Z][a-z])))?(batch|plate|lane|run|site|cent(er|re)|cohort|study"
    r"|hospital|lab|scanner|instrument|platform|chip|slide|flow[\W_]?cell)"
    r"([\W_]*(id|no|nr|num|number|name|code))?"
)
_TIME_PATTERN = re.compile(r"(?i)time|(.*[\W_])?(date|date[\W_]?time|time[\W_]?stamp)")


def is_time_column_name(name: str) -> bool:
    """Return whether a column called `name` orders the samples, as `time` and `date` do."""
    return bool(_TIME_PATTERN.fullmatch(name.strip()))


def find_batch_columns(annotations: dict[str, np.ndarray]) -> list[str]:
    """Return the `annotations` with a name such as `batch` or `site`, whose values repeat."""
    return [
        name
        for name, column in annotations.items()
        if _BATCH_PATTERN.fullmatch(name.strip())
        and 1 < pd.Series(column).nunique() <= len(column) / MIN_MEAN_BATCH_SIZE
    ]


def find_time_order(data: Dataset) -> tuple[str, np.ndarray] | None:
    """Return the name of the time column of `data` and the rows in its order, or None."""
    for name in filter(is_time_column_name, data.annotations):
        column = pd.Series(data.annotations[name])
        times = pd.to_numeric(column, errors="coerce")
        if 2 * times.count() < column.count():
            times = max(
                _parse_dates(column, False), _parse_dates(column, True), key=pd.Series.count
            )
        if times.nunique() >= MIN_TIME_VALUE_COUNT:
            return name, times.sort_values(kind="stable").index.to_numpy()
    return None


def resolve_covariates(data: Dataset, covariates: Sequence[str] | bool | None) -> list[str]:
    """Validate the names in `covariates`. None detects the batches, and False selects nothing."""
    if covariates is None or covariates is True:
        return find_batch_columns(data.annotations)
    names = [covariates] if isinstance(covariates, str) else list(covariates or ())
    for name in names:
        if not isinstance(name, str) or name not in data.annotations:
            raise SettingError(
                f"{data.name} has no column {name!r:.60} for covariates. Its columns are: "
                f"{', '.join(data.annotations) or 'none'}."
            )
    return list(dict.fromkeys(names))


def encode_covariates(data: Dataset, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's stratum, and the values of those annotations in `names` that are measured.

    Returns
    -------
    strata : ndarray of shape (n_samples,)
        Consecutive codes for the combinations of the annotations' values. A missing value is a
        value of its own, and a measurement, such as an age, is divided into quantiles.
    measurements : ndarray of shape (n_samples, n_measurements)
        Centred, with 0 for a missing value.
    """
    strata, measurements = np.zeros(len(data), int), np.zeros((len(data), 0))
    for name in names:
        column = pd.Series(data.annotations[name]).infer_objects()
        is_numeric = column.dtype.kind in "iuf" and not _BATCH_PATTERN.fullmatch(name.strip())
        if is_numeric and column.nunique() > MAX_NUMERIC_LEVELS:
            column = column.where(np.isfinite(column))
            measurements = np.c_[measurements, (column - column.mean()).fillna(0)]
            column = pd.qcut(column, QUANTILE_COUNT, labels=False, duplicates="drop")
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        strata = pd.factorize(strata * len(levels) + codes)[0]
    return strata, measurements


def _parse_dates(column: pd.Series, is_day_first: bool) -> pd.Series:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the format
        return pd.to_datetime(column, errors="coerce", dayfirst=is_day_first, utc=True)
