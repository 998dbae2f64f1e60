"""t-SNE preserves neighbourhoods, and shows no structure that its input lacks."""

import numpy as np
import pytest
from sklearn.manifold import trustworthiness
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from helpers import make_blobs
from viewlab.analysis.projection import project_to_2d


def sample_uniform_points(*shape):
    return np.random.default_rng(0).random(shape)


def test_tsne_preserves_neighborhoods_and_aligns_with_reference():
    rng = np.random.default_rng(0)
    x = make_blobs(sample_count=400, widths=(10,), class_count=8).views["a"]
    reference = project_to_2d(x, "tsne")
    assert trustworthiness(x, reference.xy) > 0.97
    rotation = np.linalg.qr(rng.standard_normal((10, 10)))[0]
    aligned = project_to_2d(x @ rotation * rng.uniform(0.7, 1.4, 10), "tsne", reference=reference)
    assert np.corrcoef(reference.xy.ravel(), aligned.xy.ravel())[0, 1] > 0.85


def test_reference_does_not_induce_clusters_in_noise():
    data = make_blobs(sample_count=600, widths=(10,), class_count=6)
    reference = project_to_2d(data.views["a"], "tsne")
    noise = np.random.default_rng(1).standard_normal((600, 10))
    projected_noise = project_to_2d(noise, "tsne", reference=reference)
    knn = KNeighborsClassifier(10)
    assert cross_val_score(knn, reference.xy, data.labels).mean() > 0.95
    assert cross_val_score(knn, projected_noise.xy, data.labels).mean() < 1 / 6 + 0.06


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(np.ones((50, 3)), id="constant"),
        pytest.param(sample_uniform_points(1, 3), id="one point"),
        pytest.param(sample_uniform_points(5, 1), id="few points"),
        pytest.param(sample_uniform_points(13, 1), id="one feature"),
        pytest.param(np.repeat(sample_uniform_points(20, 4), 20, axis=0), id="duplicates"),
    ],
)
def test_degenerate_input_gets_finite_coordinates(x):
    rows, xy = project_to_2d(np.vstack([x, np.full(x.shape[1], np.nan)]), "tsne")
    assert rows.tolist() == list(range(len(x)))
    assert xy.shape == (len(x), 2)
    assert np.isfinite(xy).all()
