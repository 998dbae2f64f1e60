"""Corruptions that give a sample the view of another sample, or the label of another class."""

from dataclasses import replace

import numpy as np

from viewlab.corruptions.noise_injection import Noise
from viewlab.corruptions.row_corruption import RowCorruption, SampleCorruption, Target
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError

CONFLICT_NOISE_RATIO = 0.25  # the number of noisy samples per conflicting sample
CONFLICT_NOISE_STD = 0.5  # as a fraction of each feature's range


class Shuffle(RowCorruption):
    """The view is permuted among the corrupted samples, so that none keeps its own."""

    kind = selection_key = "shuffle"
    version = 1
    title = "Shuffled between samples"

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        if len(target.rows) < 2:
            raise DataError(
                f"Shuffling {target.name!r} requires at least two samples, but "
                f"fraction={self.fraction:g} selects one. Increase the fraction."
            )
        return target.view[np.roll(target.rows, 1)]

    def format_title_prefix(self) -> str:
        return "shuffled:"


class Swap(RowCorruption):
    """The view is replaced by that of a random sample of another class."""

    kind = selection_key = "swap"
    version = 1
    title = "Swapped with another class"

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        data = target.data
        codes = data.class_codes
        donors = target.donors[data.labeled_mask[target.donors]]
        if (class_count := len(np.unique(codes[donors]))) < 2:
            raise DataError(
                f"kind='swap' requires labels of at least two classes, but {data.name} has "
                f"{class_count} among the eligible rows. Use kind='shuffle' instead."
            )
        donors = donors[np.argsort(codes[donors], kind="stable")]
        # Sample among the sorted donors, skipping the block that has the row's own class.
        block_starts = np.searchsorted(codes[donors], codes[target.rows], "left")
        block_sizes = np.searchsorted(codes[donors], codes[target.rows], "right") - block_starts
        indices = rng.integers(len(donors) - block_sizes)
        indices = np.where(indices < block_starts, indices, indices + block_sizes)
        return target.view[donors[indices]]

    def format_title_prefix(self) -> str:
        return "swapped:"


class Conflict(RowCorruption):
    """One view is replaced by that of the first sample of the next class.

    Independently, a quarter as many samples get noise in up to all but one of their views. This
    is the protocol of Xu et al., Reliable Conflictive Multi-View Learning, AAAI 2024, which uses
    a fraction of 0.4.
    """

    kind = selection_key = "conflict"
    version = 1
    title = "Conflicting views"

    def validate_data(self, data: Dataset) -> None:
        _require_two_classes(self.kind, data)

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        fraction = CONFLICT_NOISE_RATIO * self.fraction
        noise = _RangeNoise(views=self.views, fraction=fraction, rows=self.rows, seed=self.seed)
        return super().apply(noise.apply(data, clean, test_rows), clean, test_rows)

    def select_views(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        view_mask = super().select_views(data, rows) & data.labeled_mask[rows, None]
        return self.sample_one_view(view_mask, "view")

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        codes = target.data.class_codes
        donors = np.flatnonzero(~np.isnan(target.clean).all(axis=1) & (codes >= 0))
        classes, first_indices = np.unique(codes[donors], return_index=True)
        if len(classes) < 2:
            raise DataError(
                f"kind='conflict' requires at least two classes that have the view "
                f"{target.name!r}, but {target.data.name} has {len(classes)}."
            )
        next_classes = np.searchsorted(classes, codes[target.rows], "right") % len(classes)
        return target.clean[donors[first_indices[next_classes]]]

    def __str__(self) -> str:
        scope = f", among {', '.join(self.views)}" if self.views else ""
        return f"conflict in {100 * self.fraction:g}% of the samples{scope}{self.title_suffix}"


class _RangeNoise(Noise):
    """Noise that is N(0, 0.5²) on features scaled to [0, 1], applied in the units of the data."""

    def select_views(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        return self.sample_view_subset(super().select_views(data, rows), min_count=0)

    def sample_noise(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        ranges = np.fmax.reduce(target.clean).astype(float) - np.fmin.reduce(target.clean)
        return CONFLICT_NOISE_STD * ranges * rng.standard_normal((len(target.rows), len(ranges)))


class WrongLabels(SampleCorruption):
    """The label is replaced by that of another class. A run is scored against the true labels."""

    kind = selection_key = "wrong-labels"
    version = 1
    title = "Wrong labels"
    positional_settings = ("fraction",)
    corrupts_labels = True

    def validate_data(self, data: Dataset) -> None:
        _require_two_classes(self.kind, data)

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        self.validate_data(clean)
        assert data.labels is not None
        eligible_rows = self.get_eligible_rows(len(data), test_rows)
        rows = self.select_rows(eligible_rows[data.labeled_mask[eligible_rows]])
        class_count = len(clean.classes)
        code_offsets = self.create_rng("values").integers(1, class_count, len(rows))
        labels = data.labels.copy()
        labels[rows] = clean.classes[(clean.class_codes[rows] + code_offsets) % class_count]
        return replace(data, labels=labels)

    def __str__(self) -> str:
        return f"wrong labels on {100 * self.fraction:g}% of the samples{self.title_suffix}"


def _require_two_classes(kind: str, data: Dataset) -> None:
    """Raise a `DataError` that names `kind` if `data` has fewer than two classes."""
    if len(data.classes) < 2:
        raise DataError(
            f"kind={kind!r} requires labels of at least two classes, but {data.name} has "
            f"{len(data.classes)}."
        )
