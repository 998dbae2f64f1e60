"""Reading files that researchers and portals have published, against reference values."""

import json

import numpy as np
import pytest

from helpers import require_shared_path
from viewlab.datasets import matrix_ops
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.readers import list_choices, read_source
from viewlab.errors import DataError

EXPECTED_ERRORS = {
    "mudata-unshared-samples.h5mu": "share no sample",
    "triplet-lists.mat": r"X1 \(570×3\), X2 \(18497×3\) matches the 195 labels in truth",
}


def load_shared_json(name):
    return json.loads(require_shared_path(name).read_text())


def test_each_layout_matches_reference_or_raises_with_cause(subtests):
    for name, expected in load_shared_json("layouts/expected.json").items():
        with subtests.test(name):
            path = require_shared_path(f"layouts/{name}")
            if name in EXPECTED_ERRORS:
                assert expected["expect"] != "read"
                with pytest.raises(DataError, match=f"{name}.*{EXPECTED_ERRORS[name]}"):
                    read_source(path)
                assert len(list_choices(path).views) == 2
                continue
            data = read_source(path)
            views = [matrix_ops.densify(view, name) for view in data.views.values()]
            assert data.n_samples == expected["n_samples"]
            assert [view.shape[1] for view in views] == expected["view_dims"]
            view_sums = [np.nansum(view, dtype=float) for view in views]
            assert view_sums == pytest.approx(expected["view_sums"], rel=1e-4)
            first_sample_sums = [np.nansum(view[0], dtype=float) for view in views]
            assert first_sample_sums == pytest.approx(expected["first_sample_sums"], rel=1e-4)
            assert (len(data.classes) or None) == expected["n_classes"]
            assert (~data.presence_mask).sum(axis=0).tolist() == expected["missing_rows_per_view"]


def test_each_export_matches_reference(subtests):
    for directory in sorted(require_shared_path("exports").iterdir()):
        with subtests.test(directory.name):
            expected = json.loads((directory / "expected.json").read_text())
            paths = [directory / name for name in expected["sources"]]
            data = read_source(paths)
            views = sorted(data.views.values(), key=lambda view: view.shape[1])
            assert data.n_samples == expected["n_samples"]
            assert [view.shape[1] for view in views] == expected["view_dims"]
            view_sums = [np.nansum(view, dtype=float) for view in views]
            assert view_sums == pytest.approx(expected["view_sums"], rel=1e-4, abs=1e-3)
            assert (len(data.classes) or None) == expected["n_classes"]
            assert list_choices(paths).kind


def test_catalogue_matlab_files_are_read_without_options(subtests):
    catalogue_files = {entry.file for entry in CATALOGUE.values()} | {"handwritten.mat"}
    for expected in load_shared_json("datasets/catalogue.json").values():
        file_name = expected["file"]
        if not file_name.endswith(".mat") or file_name not in catalogue_files:
            continue
        with subtests.test(file_name):
            data = read_source(require_shared_path(f"datasets/{file_name}"))
            assert [view.shape for view in data.views.values()] == [
                (expected["n_samples"], feature_count) for feature_count in expected["view_dims"]
            ]
            assert len(data.classes) == expected["n_classes"]


def test_view_and_class_names_are_read_from_matlab_files():
    wiki_path = require_shared_path("layouts/view-names.mat")
    wiki = read_source(wiki_path)
    assert list(wiki.views) == list_choices(wiki_path).views == ["word", "SIFT"]
    assert "biology" in wiki.classes
    emotions_path = require_shared_path("layouts/multilabel-view-names.mat")
    emotions = read_source(emotions_path, views=["Timbre"])
    assert emotions.views["Timbre"].shape == (593, 64)
    assert "multi-label (415 of 593" in " ".join(emotions.notes)


def test_each_orl_image_view_has_high_nearest_neighbor_accuracy():
    data = read_source(require_shared_path("datasets/orl-faces.zip"))
    assert (data.n_samples, len(data.classes)) == (400, 40)
    assert data.sample_ids[:2].tolist() == ["s1/1.pgm", "s1/2.pgm"]
    assert data.image_shapes == {"intensity": (64, 53)}
    for view in data.views.values():
        distances = (view**2).sum(axis=1) - 2 * view @ view.T  # squared, up to a constant per row
        np.fill_diagonal(distances, np.inf)
        assert np.mean(data.labels[distances.argmin(axis=1)] == data.labels) > 0.93
