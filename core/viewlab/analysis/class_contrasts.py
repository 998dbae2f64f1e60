"""The contrast of each class with the rest, within strata, for many labellings at once.

Shapes: m samples, d features of one view, C classes, S strata, R permutations or resamples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

MAX_CHUNK_CELLS = 4_000_000
MAX_DENSE_CODES = 30  # up to this, dense BLAS beats a product with a sparse indicator matrix


@dataclass
class LabeledView:
    """The samples that have one view. `x` is standardised, and centred within each stratum."""

    x: np.ndarray  # (m, d)
    y: np.ndarray  # (m,)
    strata: np.ndarray  # (m,): consecutive codes for the combinations of the covariates
    class_count: int

    @cached_property
    def cell_sizes(self) -> np.ndarray:
        """The number of samples of each class in each stratum, of shape (C, S)."""
        sizes = np.zeros((self.class_count, self.strata.max(initial=0) + 1), int)
        np.add.at(sizes, (self.y, self.strata), 1)
        return sizes

    @property
    def class_sizes(self) -> np.ndarray:
        """The number of samples in each class, of shape (C, 1)."""
        return self.cell_sizes.sum(axis=1, keepdims=True)

    @cached_property
    def information(self) -> np.ndarray:
        """The variance, (C, 1), of a class's sum of `x` if labels are permuted within strata."""
        return compute_information(self.cell_sizes)

    def sum_by_class(self, labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the (R, C, d) sums of `x` by class, for `labels` and `weights` of shape (R, m)."""
        return self._sum_by_code(labels, self.class_count, weights)

    def compute_z_scores(self, labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the (R, C, d) z-scores of each class against the rest, as for `sum_by_class`."""
        sums = self.sum_by_class(labels, weights)
        if weights is not None:  # a resample of a stratum is not centred
            fractions = self.cell_sizes / self.cell_sizes.sum(axis=0).clip(min=1)
            strata = np.broadcast_to(self.strata, labels.shape)
            sums -= fractions.astype(np.float32) @ self._sum_by_code(
                strata, fractions.shape[1], weights
            )
        return sums / np.sqrt(np.where(self.information > 0, self.information, np.inf), dtype="f4")

    def compute_observed_z_scores(self) -> np.ndarray:
        """Return the (C, d) z-scores under the true labels."""
        return self.compute_z_scores(self.y[None])[0]

    def permute_labels(self, replicate_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the (R, m) labels of random permutations within each stratum."""
        labels = np.empty((replicate_count, len(self.y)), int)
        orders = np.argsort(self.strata + rng.random(labels.shape), axis=1)
        labels[:, np.argsort(self.strata)] = self.y[orders]
        return labels

    def iter_replicate_chunks(self, replicate_count: int) -> Iterator[slice]:
        """Return slices of `replicate_count` permutations or resamples that bound the memory."""
        size = max(1, MAX_CHUNK_CELLS // (max(self.cell_sizes.shape) * max(self.x.shape)))
        return (slice(start, start + size) for start in range(0, replicate_count, size))

    def _sum_by_code(self, codes: np.ndarray, count: int, weights: np.ndarray | None) -> np.ndarray:
        R, m = codes.shape
        rows = (codes + count * np.arange(R)[:, None]).ravel()
        columns = np.tile(np.arange(m), R)
        values = np.ones(R * m) if weights is None else weights.ravel()
        indicator = sparse.csr_array((values.astype(np.float32), (rows, columns)), (R * count, m))
        sums = (indicator.toarray() if count <= MAX_DENSE_CODES else indicator) @ self.x
        return sums.reshape(R, count, self.x.shape[1])


def compute_information(cell_sizes: np.ndarray) -> np.ndarray:
    """Return `LabeledView.information` for the (C, S) `cell_sizes`."""
    stratum_sizes = cell_sizes.sum(axis=0)
    variances = cell_sizes * (stratum_sizes - cell_sizes) / (stratum_sizes - 1).clip(min=1)
    return variances.sum(axis=1, keepdims=True)
