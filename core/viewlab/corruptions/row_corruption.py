"""Base classes of the corruptions that affect a random fraction of the samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from viewlab.corruptions.base import Corruption
from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import Views, convert_to_view, is_float64
from viewlab.errors import SettingError
from viewlab.settings import define_setting


class SampleCorruption(Corruption):
    """A corruption of a `fraction` of all samples, of the training rows or of the test rows."""

    # Kinds with the same key select the same samples, so a sweep over kinds is a paired
    # comparison. Some kinds, such as noise, swap and shuffle, override it; stored runs depend on
    # their keys.
    selection_key: ClassVar[str] = "missing"

    fraction: float = define_setting(
        0.5,
        "The fraction of the samples to corrupt.",
        0,
        1,
        label="Share of samples",
        slider_range=(1, 0.05),
    )
    rows: str = define_setting(
        "all",
        "The rows that are eligible for corruption.",
        choices=("all", "train", "test"),
        label="Rows",
        advanced=True,
    )

    @property
    def is_noop(self) -> bool:
        return self.fraction == 0

    @property
    def row_subset(self) -> str:
        return self.rows

    @property
    def title_suffix(self) -> str:
        """The end of a title, such as " (test rows)". It is empty if all rows are eligible."""
        return "" if self.rows == "all" else f" ({self.rows} rows)"

    def get_eligible_rows(self, sample_count: int, test_rows: np.ndarray | None) -> np.ndarray:
        """Return the indices of the rows that the `rows` setting allows."""
        if self.rows == "all":
            return np.arange(sample_count)
        if test_rows is None:
            raise SettingError(
                f"A corruption with rows={self.rows!r} requires test_rows, which is None. "
                "Pass a mask or the indices of the test rows."
            )
        test_mask = np.zeros(sample_count, bool)
        try:
            test_mask[test_rows] = True
        except IndexError as error:
            raise SettingError(
                f"Rows must be a mask or indices of {sample_count} samples: {error}."
            ) from error
        return np.flatnonzero(test_mask if self.rows == "test" else ~test_mask)

    def select_rows(self, eligible_rows: np.ndarray) -> np.ndarray:
        """Return a random `fraction` of `eligible_rows`.

        It is a prefix of a fixed permutation, so a larger fraction selects a superset.
        """
        rng = self.create_rng("rows", *sorted(self.named_views), kind=self.selection_key)
        return rng.permutation(eligible_rows)[: round(self.fraction * len(eligible_rows))]


@dataclass(frozen=True)
class Target:
    """One view, and the rows of it to replace.

    Attributes
    ----------
    name : str
        The name of the view.
    view : ndarray of shape (n_samples, n_features)
        The dense values after any earlier corruptions.
    clean : ndarray of shape (n_samples, n_features)
        The dense values before any corruption.
    rows : ndarray of int
        The indices of the rows to replace, in random order.
    donors : ndarray of int
        The indices of the rows that a replacement may be copied from.
    data : Dataset
        The dataset that contains `view`.
    """

    name: str
    view: np.ndarray
    clean: np.ndarray
    rows: np.ndarray
    donors: np.ndarray
    data: Dataset

    @property
    def clean_mean(self) -> np.ndarray:
        """The mean of each feature of `clean`, ignoring missing values."""
        return np.ma.masked_invalid(self.clean).mean(0, float).filled(0).astype(self.clean.dtype)

    @property
    def clean_std(self) -> np.ndarray:
        """The standard deviation of each feature of `clean`, ignoring missing values."""
        return np.ma.masked_invalid(self.clean).std(0, float).filled(0)


class RowCorruption(SampleCorruption):
    """A corruption of the same samples in each of `views`, by default in all supported views.

    A subclass implements `corrupt_rows` and `format_title_prefix`.
    """

    positional_settings = ("views", "fraction")

    views: tuple[str, ...] = ()
    one_view: bool = define_setting(
        False,
        "Corrupt only one of the views in each sample, selected at random.",
        label="One view a sample",
        advanced=True,
    )

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        """Return the new values of `target.rows`, broadcastable to (len(rows), n_features)."""
        raise NotImplementedError

    def format_title_prefix(self) -> str:
        """Return the start of a title, such as "missing:" in "missing: 30% of pixels"."""
        raise NotImplementedError

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        for name in self.views:
            data.get_view_index(name)  # raises an error if the view does not exist
        if self.is_noop:
            return data
        self.validate_data(data)
        eligible_rows = self.get_eligible_rows(data.n_samples, test_rows)
        selected_rows = self.select_rows(eligible_rows)
        view_mask = self.select_views(data, selected_rows)
        views, corrupted = Views(data.views), data.corrupted.copy()
        for view_index, name in enumerate(data.views):
            rows = selected_rows[view_mask[:, view_index]]
            if len(rows):
                donors = eligible_rows[data.presence_mask[eligible_rows, view_index]]
                views[name] = self._corrupt_view(data, clean, name, rows, donors)
                corrupted[rows, view_index] = True
        return replace(data, views=views, corrupted=corrupted)

    def _corrupt_view(
        self, data: Dataset, clean: Dataset, name: str, rows: np.ndarray, donors: np.ndarray
    ) -> np.ndarray:
        """Return a dense copy of the view `name` in which `rows` are corrupted."""
        view, operation = data.views[name], f"Corrupting {name}"
        clean_view = clean.views.get(name, view)
        values = matrix_ops.densify(view, operation)
        clean_values = values if clean_view is view else matrix_ops.densify(clean_view, operation)
        target = Target(name, values, clean_values, rows, donors, data)
        corrupted_values = values.copy()
        corrupted_values[rows] = self.corrupt_rows(target, self.create_rng("values", name))
        return convert_to_view(corrupted_values, name, is_float64(view))

    def select_views(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the mask, of shape (len(rows), n_views), of the views to corrupt in `rows`."""
        target_views = self.views or self.get_supported_views(data)
        view_mask = data.presence_mask[rows] & [name in target_views for name in data.views]
        return self.sample_one_view(view_mask, "view") if self.one_view else view_mask

    def sample_one_view(self, view_mask: np.ndarray, key: str) -> np.ndarray:
        """Return a copy of `view_mask` in which one random true element of each row remains."""
        priorities = self.create_rng(key, kind=self.selection_key).random(view_mask.shape)
        view_indices = (priorities + view_mask).argmax(axis=1)
        return view_mask & (np.arange(view_mask.shape[1]) == view_indices[:, None])

    def sample_view_subset(self, view_mask: np.ndarray, min_count: int) -> np.ndarray:
        """Return a copy of `view_mask` with a random subset of the true elements of each row.

        The size of the subset is uniformly distributed from `min_count` to all but one.
        """
        row_count, view_count = view_mask.shape
        draws = self.create_rng("some", kind=self.selection_key).random((row_count, view_count + 1))
        counts = min_count + np.floor(draws[:, 0] * (view_mask.sum(axis=1) - min_count))
        ranks = np.argsort(np.argsort(-(draws[:, 1:] + view_mask), axis=1), axis=1)
        return view_mask & (ranks < counts[:, None])

    @property
    def named_views(self) -> tuple[str, ...]:
        return self.views

    def get_affected_views(self, views: Sequence[str]) -> list[str]:
        return [view for view in views if view in self.views or not self.views]

    def __str__(self) -> str:
        names = ", ".join(self.views)
        if self.one_view and len(self.views) != 1:
            scope = f"samples, one of {names}" if self.views else "samples, one view"
        else:
            scope = names or "every view"
        prefix = self.format_title_prefix()
        return f"{prefix} {100 * self.fraction:g}% of {scope}{self.title_suffix}"
