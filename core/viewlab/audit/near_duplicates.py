"""The detector of near duplicates. The split uses it too, so it imports no torch.

Shapes: n samples, D dimensions of a sketch, k neighbours.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import ALL_VIEWS, reject_benjamini_hochberg
from viewlab.datasets import matrix_ops

NEIGHBOR_COUNT = 10  # also the largest number of copies of one row that are found
BLOCK_SIZE, ORDERING_COUNT, HASH_BITS = 128, 3, 16  # of the search; they trade time for recall
# E[ln(r_k / r_j)] is (1/j + … + 1/(k − 1)) / m. This is the numerator's mean over the outer half of
# the neighbours j, which are rarely duplicates.
OUTER_RANKS = range(NEIGHBOR_COUNT // 2 + 1, NEIGHBOR_COUNT)
EXPECTED_LOG_RATIO = np.mean([sum(1 / i for i in range(j, NEIGHBOR_COUNT)) for j in OUTER_RANKS])
MAX_TIE_ROWS, MAX_CHUNK_BLOCKS = 200, 64  # bounds on time and on memory
PAIR_COLUMNS = ["row", "other", "view"]
ROUNDING_ERROR = 1e-6  # of a squared distance in float32, relative to the squared norms


class NeighborScores(NamedTuple):
    """Each row's k nearest neighbours in each ordering, as arrays of shape (n, orderings · k)."""

    neighbors: np.ndarray
    distance_ratio: np.ndarray  # to the distance of the row's k-th neighbour
    p_values: np.ndarray
    similarity: np.ndarray  # 1 for equal rows, and 0 for rows as distant as a random pair


class NearDuplicateDetector:
    """Test whether two samples are closer than the local density of the data explains.

    The statistic is t, the distance of a pair over the distance to the k-th nearest neighbour. The
    null hypothesis is that samples are independent draws from a smooth density. Then a neighbour is
    within t with probability (k − 1) tᵐ, where m is the data's intrinsic dimension (Levina and
    Bickel, 2004). Rows of discrete features can also be equal by chance, which is added to that.

    The rows are sorted by a locality-sensitive hash, and compared only within blocks, so the time
    is O(n log n) and the memory is O(n).
    """

    def fit(self, sketch: np.ndarray, tie_probability: float, rng: np.random.Generator) -> Self:
        """Draw the hashes for `sketch`, `(n, D)`, whose rows are equal with `tie_probability`."""
        shuffled = sketch[rng.permutation(len(sketch))[:BLOCK_SIZE]]
        self.tie_probability, self.center = tie_probability, np.median(shuffled, axis=0)
        shape = ORDERING_COUNT, sketch.shape[1], HASH_BITS
        self.hyperplanes = rng.standard_normal(shape, np.float32)
        distances = np.linalg.norm(np.diff(shuffled, axis=0), axis=1)
        self.typical_distance = np.median(distances[distances > 0]) if distances.any() else 1
        return self

    def score_samples(self, sketch: np.ndarray) -> NeighborScores:
        """Score each row of `sketch`, `(n, D)`, with its neighbours. n must exceed k."""
        sketch = (sketch - self.center) / self.typical_distance
        hyperplanes = self.hyperplanes[: 1 if len(sketch) < 2 * BLOCK_SIZE else None]
        results = [
            _find_neighbors(sketch, _sort_by_hash(sketch @ planes)) for planes in hyperplanes
        ]
        distances, neighbors = map(np.stack, zip(*results, strict=True))  # (orderings, n, k)
        ratios = distances / distances[..., -1:].min(axis=0)
        log_ratios = np.log(distances[..., -1:] / distances[..., OUTER_RANKS[0] - 1 : -1])
        dimension = EXPECTED_LOG_RATIO / max(np.median(log_ratios.mean(axis=2)), 1e-3)
        p_values = (NEIGHBOR_COUNT - 1) * ratios.clip(max=1) ** np.float32(dimension)
        p_values = (p_values + len(sketch) * self.tie_probability).clip(max=1)
        arrays = neighbors, ratios, p_values, 1 - np.square(distances)
        return NeighborScores(*(np.hstack(list(array)) for array in arrays))


def find_duplicate_pairs(
    views: Sequence[matrix_ops.Matrix],
    sketches: Sequence[np.ndarray],
    mask: np.ndarray,
    fdr: float,
    config: AuditConfig,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the near duplicates among the `views` in `mask`, `(n, V)`, from their `sketches`.

    The columns are `row`, `other`, `view` and `similarity`. `view` is an index or `ALL_VIEWS`, and
    a pair that is a duplicate in all views together is not listed for each.
    """
    tie_probabilities = [
        _estimate_tie_probability(view, rng.permutation(np.flatnonzero(row_mask))[:MAX_TIE_ROWS])
        for view, row_mask in zip(views, mask.T, strict=True)
    ]
    joined = np.hstack([x / (np.linalg.norm(x, axis=1).mean() + 1e-20) for x in sketches])
    searches = [(ALL_VIEWS, joined, mask.all(axis=1), float(np.prod(tie_probabilities)))]
    if len(views) > 1:
        searches += zip(range(len(views)), sketches, mask.T, tie_probabilities, strict=True)
    pairs = [np.empty((0, 4))]
    for view_index, sketch, row_mask, tie_probability in searches:
        rows = np.flatnonzero(row_mask)
        if len(rows) <= NEIGHBOR_COUNT or len(rows) * tie_probability > fdr:
            continue
        detector = NearDuplicateDetector().fit(sketch[rows], tie_probability, rng)
        scores = detector.score_samples(sketch[rows])
        row_p_values = scores.p_values.min(axis=1)
        is_rejected = reject_benjamini_hochberg(row_p_values, fdr / len(searches) / ORDERING_COUNT)
        is_duplicate = scores.p_values <= row_p_values[is_rejected].max(initial=-1)
        is_duplicate &= scores.distance_ratio <= config.duplicate_ratio
        members = np.sort(rows[[is_duplicate.nonzero()[0], scores.neighbors[is_duplicate]]], axis=0)
        similarity = scores.similarity[is_duplicate]
        pairs.append(np.c_[members.T, np.full(len(similarity), view_index), similarity])
    table = pd.DataFrame(np.vstack(pairs), columns=[*PAIR_COLUMNS, "similarity"])
    table = table.astype(dict.fromkeys(PAIR_COLUMNS, int)).drop_duplicates(PAIR_COLUMNS)
    is_in_all_views = table.groupby(["row", "other"])["view"].transform("min") == ALL_VIEWS
    return table[~is_in_all_views | (table["view"] == ALL_VIEWS)]


def _estimate_tie_probability(view: matrix_ops.Matrix, rows: np.ndarray) -> float:
    """Return the probability that two of the `rows` are equal, if the features are independent."""
    subsample = matrix_ops.drop_empty_columns(view[rows], np.arange(len(rows)))
    x = np.nan_to_num(matrix_ops.get_dense_rows(subsample, slice(None)), nan=np.inf)
    return float(np.prod((x == np.roll(x, 1, axis=0)).sum(axis=0) / max(1, len(x))))


def _sort_by_hash(projections: np.ndarray) -> np.ndarray:
    """Return an order of the rows by the signs of their `projections`, and then by the last one."""
    return np.lexsort([projections[:, -1], (projections > 0) @ 2 ** np.arange(HASH_BITS)])


def _find_neighbors(sketch: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices, `(n, k)`, of the neighbours within blocks of `order`."""
    n = len(sketch)
    block_count = max(1, n // BLOCK_SIZE)
    size = -(-n // block_count)
    starts = (np.arange(block_count) * size).clip(max=n - size)  # the last blocks can overlap
    blocks = order[starts[:, None] + np.arange(size)]
    distances = np.empty((n, NEIGHBOR_COUNT), np.float32)
    neighbors = np.empty((n, NEIGHBOR_COUNT), int)
    for rows in np.split(blocks, range(MAX_CHUNK_BLOCKS, block_count, MAX_CHUNK_BLOCKS)):
        x = sketch[rows] - sketch[rows[:, size // 2, None]]  # centring reduces the rounding error
        squares = np.square(x).sum(axis=2, keepdims=True)
        pairwise = squares + squares.mT - 2 * (x @ x.mT)
        pairwise[:, np.arange(size), np.arange(size)] = np.inf
        indices = pairwise.argsort(axis=2)[..., :NEIGHBOR_COUNT]
        nearest = np.take_along_axis(pairwise, indices, axis=2).clip(min=0)
        distances[rows] = np.sqrt(nearest + ROUNDING_ERROR * squares + 1e-30)
        neighbors[rows] = np.take_along_axis(rows[:, None], indices, axis=2)
    return distances, neighbors
