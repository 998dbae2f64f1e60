"""The preprocessing settings. This module imports no torch, so the web process can import it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from viewlab.settings import Setting, define_setting

TOP_FEATURE_COUNT = Setting(1, "The number of a view's most variable features to keep.", 1, 10**9)
# Heuristics that detect sparse counts, such as word counts. They were not tuned.
MIN_COUNT_VIEW_WIDTH = 100
MAX_COUNT_VIEW_DENSITY = 0.15


def is_sparse_count_view(width: int, density: float) -> bool:
    """Return whether non-negative values, of which `density` are not zero, are given tf-idf."""
    return width >= MIN_COUNT_VIEW_WIDTH and density < MAX_COUNT_VIEW_DENSITY


@dataclass(kw_only=True, eq=False, repr=False)
class ScalerSettings:
    """The parameters of `viewlab.Scaler`, which the models inherit."""

    random_state: int | None = None
    log1p: Sequence[str] | None = None  # the views to transform with ln(1 + x)
    most_variable: Mapping[str, int] | None = None  # view name -> number of features to keep
    scaling: str = define_setting(
        "adaptive",
        "standard: z-scores. robust: z-scores whose statistics downweight noisy rows. "
        "adaptive: robust z-scores, after tf-idf for sparse counts, size factors for other "
        "counts, and square roots for skewed non-negative values.",
        choices=("adaptive", "standard", "robust"),
    )
