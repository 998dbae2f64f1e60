"""Selection of the sound rows of a view, for an audit that has no trusted reference.

Real data has heavy tails, discrete values and natural subgroups, so being an outlier is not enough.
A group of outliers is faulty only if a density valley separates it from the other rows, and neither
the features' marginal distributions nor the rest of the data explain it.

Shapes: n samples, T one-sided tests.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats

from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import DEFAULT_FDR
from viewlab.audit.null_distribution import MIN_VALUE_COUNT
from viewlab.audit.one_sided_tests import (
    DISAGREEMENT,
    IS_LOWER_TAIL,
    SIZE,
    TEST_STATISTICS,
    UNEXPLAINED,
)

SIGNIFICANCE = 0.005  # of a rank test between a group and the other rows
TAIL_SIZE = 20  # the largest other values, whose mean excess is the scale of an exponential tail
MAX_ODDS_RATIO = 5  # the marginals explain a group if they produce it with odds this similar


@dataclass
class FaultGroupSearch:
    """The search for faulty groups among the rows of one view.

    Attributes
    ----------
    z : ndarray of shape (n, T)
        The z-score of each one-sided test; NaN where it does not apply.
    content : ndarray of shape (n, n_predictors)
        The embeddings of the other views, and the one-hot labels.
    other_z : ndarray of shape (n, n_statistics)
        The bounded z-scores of the other views.
    score_permuted_rows : callable
        Returns `z` for rows whose features were permuted independently of each other.
    view_count : int
        The number of views, which share the false discovery rate.
    """

    z: np.ndarray
    content: np.ndarray
    other_z: np.ndarray
    score_permuted_rows: Callable[[], np.ndarray]
    view_count: int
    config: AuditConfig

    def find_faulty_rows(self) -> np.ndarray:
        """Return the mask of the faulty rows. The most clearly separated group is tested first."""
        is_tested = ~np.isnan(self.z).all(axis=1)
        sound, tests = is_tested, list(range(self.z.shape[1]))
        tails = {test: find_separated_tail(self.z[sound, test], self.config) for test in tests}
        while separated_tests := [test for test in tests if tails[test][1] < np.inf]:
            test = min(separated_tests, key=tails.__getitem__)
            tests.remove(test)
            threshold = tails[test][1]
            group = sound & (self.z[:, test] > threshold)
            kept = self._select_sound_rows(test, threshold, group, sound & ~group)
            if MIN_VALUE_COUNT <= kept.sum() < sound.sum():
                sound = kept
                if kept is group:  # the z-scores are centred on the faulty rows, so they are void
                    break
                # With about half of the rows faulty, only some statistics are centred on them.
                is_central = np.abs(self.z) < 1
                is_valid = is_central[sound].sum(0) > is_central[~sound].sum(0)
                tests = [t for t in tests if is_valid[t]]
                tails = {t: find_separated_tail(self.z[sound, t], self.config) for t in tests}
        return is_tested & ~sound

    def measure_predictability(self, group: np.ndarray, rest: np.ndarray) -> float:
        """Return the AUROC with which the rest of the data separates `group` from `rest`."""
        return max(_measure_predictability(x, group, rest) for x in (self.content, self.other_z))

    def _select_sound_rows(
        self, test: int, threshold: float, group: np.ndarray, rest: np.ndarray
    ) -> np.ndarray:
        """Return `rest` if `group` is faulty, `group` if `rest` is faulty, and otherwise both."""
        config, both = self.config, group | rest
        if not self._is_significant(self.z[group, test], self.z[rest, test]):
            return both
        worse_auroc = compute_significant_auroc(self.z[:, DISAGREEMENT], group, rest)
        if test < UNEXPLAINED and worse_auroc > config.dominant_auroc:
            # Noise in all views of a sample makes it predictable, but also lowers its agreement.
            is_natural = _measure_predictability(self.content, group, rest) > config.dominant_auroc
        else:
            is_natural = self.measure_predictability(group, rest) > config.predictable_auroc
        if is_natural:
            return both
        permuted_fraction = np.mean(self._permuted_z[:, test] > threshold)
        odds, permuted_odds = group.sum() * (1 - permuted_fraction), rest.sum() * permuted_fraction
        if odds / MAX_ODDS_RATIO < permuted_odds < odds * MAX_ODDS_RATIO:
            return both
        if worse_auroc < 0.5:  # the group predicts the other views better than the rest does
            # If it also varies less, the rest's additional variance is noise.
            varies_less = IS_LOWER_TAIL[test] and TEST_STATISTICS[test] != SIZE
            return group if varies_less or 1 - worse_auroc > config.dominant_auroc else both
        return rest

    def _is_significant(self, group_z: np.ndarray, rest_z: np.ndarray) -> bool:
        """Return whether the group would be flagged by itself, with the rest as its reference.

        Otherwise, a fault elsewhere would raise the threshold for p, and make it a false discovery.
        """
        tail = np.sort(np.nan_to_num(rest_z))[-TAIL_SIZE:]
        if not len(tail):
            return False
        largest, scale = tail[-1], max(self.config.tail_scale, tail.mean() - tail[0])
        log_p_factor = (largest - np.median(group_z)) / scale  # of p = 1 / n
        # A few rows make a valley by chance in any of the tests, so those share the rate too.
        test_count = self.view_count * max(1, self.z.shape[1] / len(group_z))
        return bool(log_p_factor <= np.log(DEFAULT_FDR * len(group_z) / test_count))

    @functools.cached_property
    def _permuted_z(self) -> np.ndarray:
        return self.score_permuted_rows()


def find_separated_tail(z: np.ndarray, config: AuditConfig) -> tuple[float, float]:
    """Return the depth and the middle of the deepest density valley in the upper tail of `z`.

    The depth is the number of values in the valley, plus one, per value above it. Both results are
    infinite if no valley satisfies `config`.
    """
    values = np.sort(z[~np.isnan(z)])
    starts = np.unique(values[values > config.outlier_z])
    counts = len(values) - np.searchsorted(values, starts)
    valley_counts = len(values) - np.searchsorted(values, starts * (1 - config.valley_width))
    valley_counts -= counts
    depths = np.where(
        valley_counts <= config.valley_ratio * counts, (valley_counts + 1) / counts, np.inf
    )
    if not np.isfinite(depths).any():
        return np.inf, np.inf
    return depths.min(), starts[depths.argmin()] * (1 - config.valley_width / 2)


def compute_significant_auroc(scores: np.ndarray, group: np.ndarray, rest: np.ndarray) -> float:
    """Return how often `group` outscores `rest`, or 0.5 if Mann–Whitney's test is insignificant."""
    first, second = (scores[mask & ~np.isnan(scores)] for mask in (group, rest))
    if not (len(first) and len(second)):
        return 0.5
    result = stats.mannwhitneyu(first, second, method="asymptotic")
    return result.statistic / len(first) / len(second) if result.pvalue < SIGNIFICANCE else 0.5


def predict_leave_one_out(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the leave-one-out predictions of the centred `y` by ridge regression on `x`."""
    predictors, target = (torch.tensor(array - array.mean(axis=0)).float() for array in (x, y))
    gram = predictors.T @ predictors + torch.eye(x.shape[1])
    solved = predictors @ torch.linalg.inv(gram)
    leverage = (solved * predictors).sum(1)
    return ((solved @ (predictors.T @ target) - leverage * target) / (1 - leverage)).numpy()


def _measure_predictability(x: np.ndarray, group: np.ndarray, rest: np.ndarray) -> float:
    both, scores = group | rest, np.full(len(group), np.nan)
    scores[both] = predict_leave_one_out(x[both], group[both])
    return compute_significant_auroc(scores, group, rest)
