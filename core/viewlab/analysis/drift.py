"""Detection of a distribution shift between a new batch and a model's training rows."""

import numpy as np

MIN_BATCH_ROWS = 3
MIN_TRAINING_GROUPS = 10
MAX_ROWS = 1000  # callers subsample both sides to this size
NEIGHBOR_COUNT = 5
SIGNIFICANCE = 0.01  # of all the tests of a batch together
MIN_AUROC = 0.75  # the smallest effect size. A single class differs from its neighbours by less.


def detect_covariate_shift(
    batch: np.ndarray,
    training_rows: np.ndarray,
    embedding: np.ndarray,
    group_ids: np.ndarray,
    view_count: int,
) -> str:
    """Describe how one scaled view of a `batch` differs from the `training_rows`.

    Each row has two statistics: its distance to the nearest training row, and its norm. A batch can
    consist of one class, so each is relative to the mean among the row's neighbours in the model's
    embedding. Mann and Whitney's test compares the batch with the training rows.

    Parameters
    ----------
    batch : ndarray of shape (n_new, n_features)
        The z-scores of the new rows.
    training_rows : ndarray of shape (n_train, n_features)
        The z-scores of the training rows.
    embedding : ndarray of shape (n_train + n_new, latent_dim)
        The model's embedding of the training rows, and then of the new rows.
    group_ids : ndarray of shape (n_train,)
        The group of each training row. A training row has no neighbour in its own group.
    view_count : int
        The number of views that are tested, which share the level of significance.

    Returns
    -------
    str
        A clause that describes the shift, or "" if none is detected.
    """
    from scipy.stats import mannwhitneyu
    from sklearn.metrics import euclidean_distances

    if len(np.unique(group_ids)) < MIN_TRAINING_GROUPS or len(batch) < MIN_BATCH_ROWS:
        return ""
    rows, n = np.vstack([training_rows, batch]), len(training_rows)
    # The scaler fits its own rows better than new ones, so each feature gets the pooled variance.
    rows *= training_rows.std(axis=0) / (rows.std(axis=0) + 1e-20)
    distances = euclidean_distances(rows, rows[:n])
    latent_distances = euclidean_distances(embedding, embedding[:n])
    is_same_group = group_ids[:, None] == group_ids
    distances[:n][is_same_group] = latent_distances[:n][is_same_group] = np.inf
    neighbors = latent_distances.argpartition(NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
    norms = np.linalg.norm(rows, axis=1)
    tolerance = 0.01 * norms[:n].mean() + 1e-20  # keeps rounding errors of a distance of 0 equal
    statistics = {
        "vary less than training samples do": (norms, "less"),
        "lie far from the training samples": (distances.min(axis=1), "greater"),
    }
    for description, (values, alternative) in statistics.items():
        ratios = (values + tolerance) / (values[neighbors].mean(axis=1) + tolerance)
        test = mannwhitneyu(ratios[n:].round(2), ratios[:n].round(2), alternative=alternative)
        auroc = test.statistic / n / len(batch)
        is_large = max(auroc, 1 - auroc) > MIN_AUROC
        if is_large and test.pvalue < SIGNIFICANCE / len(statistics) / view_count:
            return f"the samples {description}"
    return ""


def is_standardized(view: np.ndarray) -> bool:
    """Return whether over 90% of the non-constant features have mean 0 and standard deviation 1."""
    mean, std = _compute_moments(view)
    tolerance = 0.15 if len(view) >= 500 else 0.02  # a large view can be a subsample of the batch
    is_z_score = (np.abs(mean) < tolerance) & (np.abs(std - 1) < tolerance + 1 / len(view))
    return len(view) >= MIN_BATCH_ROWS and is_z_score.sum() > 0.9 * len(is_z_score)


def is_far_from_standardized(view: np.ndarray) -> bool:
    """Return whether over 20% of the non-constant features have |mean| + |ln std| > 0.7."""
    mean, std = _compute_moments(view)
    return bool(np.count_nonzero(np.abs(mean) + np.abs(np.log(std)) > 0.7) > 0.2 * len(mean))


def _compute_moments(view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each non-constant feature, ignoring NaN."""
    values = np.ma.masked_invalid(view)
    mean, std = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    return mean[std > 0], std[std > 0]
