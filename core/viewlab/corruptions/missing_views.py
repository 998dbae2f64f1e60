"""Corruptions that remove views from samples."""

from collections.abc import Sequence

import numpy as np

from viewlab.corruptions.row_corruption import RowCorruption, SampleCorruption, Target
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError


class Missing(RowCorruption):
    """The view is removed. A sample that would lose all its views keeps one, at random."""

    kind = "missing"
    version = 1
    title = "Missing view"

    def validate_data(self, data: Dataset) -> None:
        if len(data.views) < 2:
            raise DataError(
                f"Removing views requires at least two, because every sample must keep one, but "
                f"{data.name} has one view."
            )

    def select_views(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        view_mask = super().select_views(data, rows)
        loses_all_views = (view_mask == data.presence_mask[rows]).all(axis=1, keepdims=True)
        retained_mask = self.sample_one_view(view_mask, "kept") & loses_all_views
        return view_mask & ~retained_mask

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return np.array(np.nan)

    def format_title_prefix(self) -> str:
        return "missing:"


class Incomplete(SampleCorruption):
    """From one to all but one of the views are removed. The fraction is the missing rate."""

    kind = "incomplete"
    version = 1
    title = "Some views missing"
    positional_settings = ("fraction",)

    def validate_data(self, data: Dataset) -> None:
        Missing().validate_data(data)

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        removal = _MissingSubset(fraction=self.fraction, rows=self.rows, seed=self.seed)
        return removal.apply(data, clean, test_rows)

    def get_affected_views(self, views: Sequence[str]) -> list[str]:
        return list(views)

    def __str__(self) -> str:
        return f"{100 * self.fraction:g}% of the samples lack some views{self.title_suffix}"


class _MissingSubset(Missing):
    """The removal of a random, non-empty, proper subset of each selected sample's views."""

    def select_views(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        presence_mask = data.presence_mask[rows]
        has_several_views = presence_mask.sum(axis=1, keepdims=True) > 1
        return self.sample_view_subset(presence_mask, min_count=1) & has_several_views
