"""Dependence between consecutive rows, as in a time series, and blocks of rows that avoid it.

Shapes: n rows in time order, D dimensions of a sketch.
"""

import itertools
import math

import numpy as np
import pandas as pd

MIN_ROW_COUNT = 40
PROBE_COUNT = 300  # the rows whose pairs are compared; a bound on time
NULL_REPLICATE_COUNT = 10
# In an autoregressive series, the dependence at a lag is the squared autocorrelation. The first
# value is needed at lag 1, and the second defines the lag at which rows count as independent.
MIN_DEPENDENCE, NEGLIGIBLE_DEPENDENCE = 0.1, 0.05
MIN_BLOCK_COUNT, MIN_BLOCKS_PER_CLASS = 10, 4
GAPS_PER_BLOCK = 3  # the gaps around the test blocks then cost a sixth of the training rows


def estimate_dependence_range(sketch: np.ndarray, strata: np.ndarray) -> int:
    """Return the largest lag at which the rows of `sketch`, `(n, D)`, are dependent, or 0.

    The means of the `strata` are removed first, so a file that is sorted by them has none. The
    statistic is the correlation between the similarity of two rows and that of their successors.
    Unlike the autocorrelation of each feature, it also finds overlapping windows, in which a value
    moves to another column. The null hypothesis is that the order within a stratum is random.
    """
    n = len(sketch)
    if n < MIN_ROW_COUNT:
        return 0
    x = _subtract_means(sketch, strata)
    x = _subtract_means(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-20), strata)
    if (dependence := _measure_dependence(x, 1)) < MIN_DEPENDENCE:
        return 0
    rng, null_values = np.random.default_rng(0), []
    for _ in range(NULL_REPLICATE_COUNT):
        order = np.empty(n, int)
        order[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(n), strata])
        null_values.append(_measure_dependence(x[order], 1))
    if dependence < MIN_DEPENDENCE + 2 * max(null_values):
        return 0
    lag = 1
    while lag < n // MIN_BLOCK_COUNT and dependence >= NEGLIGIBLE_DEPENDENCE:
        lag = math.ceil(1.25 * lag)
        dependence = _measure_dependence(x, lag)
    return lag


def assign_blocks(class_codes: np.ndarray, dependence_range: int) -> tuple[np.ndarray, int]:
    """Return the block of each row, `(n,)`, and the gap in rows to leave around a test block.

    A block is several times `dependence_range` long, unless that leaves too few blocks for a split.
    A long run of one class starts a new block, so that its two sides do not share a label.
    """
    n, class_sizes = len(class_codes), np.bincount(class_codes)
    max_size = min(
        n / MIN_BLOCK_COUNT, np.median(class_sizes[class_sizes > 0]) / MIN_BLOCKS_PER_CLASS
    )
    size = max(2, int(min(GAPS_PER_BLOCK * dependence_range, max_size)))
    run_edges = np.flatnonzero(np.diff(class_codes, prepend=-1, append=-1))
    is_long = np.diff(run_edges) >= size / GAPS_PER_BLOCK
    edges = np.unique([0, *run_edges[:-1][is_long], *run_edges[1:][is_long], n])
    if len(edges) > GAPS_PER_BLOCK * n / size:  # the classes alternate, and form no runs
        edges = np.array([0, n])
    starts = [
        np.linspace(start, stop, math.ceil((stop - start) / size), endpoint=False).astype(int)
        for start, stop in itertools.pairwise(edges)
    ]
    blocks = np.searchsorted(np.concatenate(starts), np.arange(n), "right") - 1
    return blocks, min(dependence_range, int(np.median(np.bincount(blocks)) - 1) // 2)


def _subtract_means(x: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return x - pd.DataFrame(x).groupby(strata).transform("mean").to_numpy()


def _measure_dependence(x: np.ndarray, lag: int) -> float:
    """Return the correlation of x[s] · x[t] with x[s + lag] · x[t + lag], over distant s and t."""
    rows = np.unique(np.linspace(0, len(x) - 1 - lag, PROBE_COUNT).astype(int))
    is_distant = np.abs(rows[:, None] - rows) > max(2 * lag, len(x) / MIN_BLOCK_COUNT)
    before, after = ((values @ values.T)[is_distant] for values in (x[rows], x[rows + lag]))
    return float(before @ after / (np.linalg.norm(before) * np.linalg.norm(after) + 1e-20))
