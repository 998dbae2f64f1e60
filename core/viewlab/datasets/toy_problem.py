"""The generator of the PDMF paper's toy problem: two views of six known latent dimensions."""

import numpy as np

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import Views

SAMPLES_PER_CLASS = 500
LATENT_DIM, FEATURE_COUNT = 6, 8
NOISE_STD = 0.1
ZERO_FRACTION = 0.3  # of the entries of a relation matrix, before its `ZERO_COLUMNS` are set
ZERO_COLUMNS = {"view-1": [0, 3], "view-2": [2, 5]}  # the latent dimensions that a view ignores


def make_toy(random_state: int = 0) -> Dataset:
    """Generate 1,000 samples of two classes, in which each view is `U z + noise`.

    Each class activates three dimensions of the latent vector `z`. The relation matrix `U` of each
    view is sparse, and has two columns of zeros.

    Parameters
    ----------
    random_state : int, default=0
        The seed.

    Returns
    -------
    Dataset
        Two views of shape (1000, 8). `true_relations` holds each `U`, of shape (8, 6).
    """
    rng = np.random.default_rng(random_state)
    labels = np.repeat([0, 1], SAMPLES_PER_CLASS)
    active_mask = np.arange(LATENT_DIM) // 3 == labels[:, None]  # (n_samples, LATENT_DIM)
    activations = rng.gamma(1.0, 0.9, active_mask.shape) + 0.5
    z = active_mask * activations + rng.normal(0, NOISE_STD, active_mask.shape)
    views, relations = {}, []
    for name, zero_columns in ZERO_COLUMNS.items():
        relation = rng.uniform(0.4, 1.0, (FEATURE_COUNT, LATENT_DIM))
        zero_count = round(ZERO_FRACTION * relation.size)
        relation.flat[rng.permutation(relation.size)[:zero_count]] = 0
        relation[:, zero_columns] = 0
        views[name] = z @ relation.T + rng.normal(0, NOISE_STD, (len(z), FEATURE_COUNT))
        relations.append(relation.astype(np.float32))
    return Dataset(Views.from_tables(views), labels, name="toy", true_relations=relations)
