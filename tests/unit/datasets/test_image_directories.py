"""Reading a directory of images, and the views that are computed from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from skimage.filters import gabor

from viewlab.datasets.image_features import compute_image_views
from viewlab.datasets.readers import read_source
from viewlab.errors import DataError


def test_subdirectories_become_classes(tmp_path):
    images = [("cat/10.PNG", "RGB", 8), ("cat/2.png", "L", 8), ("dog/1.bmp", "L", 5)]
    for name, mode, width in images:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (width, 6), 51).convert(mode).save(tmp_path / name)
    data = read_source(tmp_path)
    assert data.sample_ids.tolist() == ["cat/2.png", "cat/10.PNG", "dog/1.bmp"]
    assert data.labels.tolist() == ["cat", "cat", "dog"]
    assert list(data.views) == ["intensity", "lbp", "gabor"]
    assert data.image_shapes == {"intensity": (6, 8)}
    assert_allclose(data.views["intensity"], 0.2, rtol=1e-6)
    (tmp_path / "dog/2.png").write_text("not an image")
    with pytest.raises(DataError, match=r"2\.png cannot be read as an image"):
        read_source(tmp_path)


def test_color_view_exists_only_for_color_images(tmp_path):
    colors = {"red": (255, 0, 0), "green": (0, 130, 0), "gray": (76, 76, 76)}  # equal luminance
    for name, color in colors.items():
        (tmp_path / name).mkdir()
        for k in range(2):
            Image.new("RGB", (20, 20), color).save(tmp_path / name / f"{k}.png")
    data = read_source(tmp_path)
    assert np.ptp(data.views["intensity"]) == 0
    assert len(np.unique(data.views["colour"], axis=0)) == 3
    assert "colour" not in read_source(tmp_path / "gray").views


def test_gabor_view_matches_scikit_image_and_lbp_histograms_sum_to_one():
    images = np.random.default_rng(0).random((2, 24, 18))
    views = compute_image_views(images)
    magnitude = np.hypot(*gabor(images[1], 0.25, np.pi / 6, n_stds=2))
    expected = magnitude.reshape(6, 4, 6, 3).mean(axis=(1, 3))
    assert_allclose(views["gabor"].reshape(2, 3, 6, 6, 6)[1, 1, 1], expected, rtol=1e-3)
    assert_allclose(views["lbp"].reshape(2, 16, 59).sum(axis=2), 1, rtol=1e-5)
