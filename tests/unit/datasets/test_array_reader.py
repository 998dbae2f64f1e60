"""The reader for MATLAB and NumPy files."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from viewlab.datasets import limits
from viewlab.datasets.readers import list_choices, read_source
from viewlab.errors import DataError

SAMPLE_COUNT = 24
RNG = np.random.default_rng(0)
VIEW_A, VIEW_B = (RNG.normal(size=(SAMPLE_COUNT, width)).astype(np.float32) for width in (5, 30))
ROWS = np.arange(SAMPLE_COUNT)
LABELS = RNG.permutation(ROWS % 3) + 1
AUXILIARY_VARIABLES = {
    "order": ROWS[::-1] + 1,
    "idx": ROWS % 5,
    "sigma": 0.5,
    "avail": np.c_[ROWS % 3 > 0, ROWS % 3 < 2].astype(float),
}


def make_cell_array(*members):
    array = np.empty(len(members), object)
    for index, member in enumerate(members):
        array[index] = member
    return array


VIEW_CELLS = make_cell_array(VIEW_A, VIEW_B)


@pytest.fixture
def write_mat(tmp_path):
    """A function that saves its keyword arguments as `set.mat`, and returns the path."""

    def write_variables(**variables):
        savemat(tmp_path / "set.mat", variables, do_compression=True)
        return tmp_path / "set.mat"

    return write_variables


def assert_views_equal(data, *expected_views):
    assert len(data.views) == len(expected_views)
    for actual, expected in zip(data.views.values(), expected_views, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("container", ["cell", "numbered", "named", "struct"])
@settings(max_examples=30)
@given(
    label_name=st.sampled_from(["y", "gnd", "trueLabel", "L", "zzz"]),
    label_form=st.sampled_from(["row", "column", "one-hot", "repeated"]),
    transpose_flags=st.tuples(st.booleans(), st.booleans()),
    is_sparse=st.booleans(),
    train_size=st.sampled_from([None, 12, 17]),
    auxiliary_names=st.sets(st.sampled_from(list(AUXILIARY_VARIABLES))),
)
def test_every_layout_gives_the_same_dataset(
    tmp_path,
    container,
    label_name,
    label_form,
    transpose_flags,
    is_sparse,
    train_size,
    auxiliary_names,
):
    splits = {"": slice(None)}
    if train_size is not None:
        splits = {"_te": slice(train_size, None), "_tr": slice(train_size)}
    content = {}
    for suffix, rows in splits.items():
        first, second = (
            view[rows].T if is_transposed else view[rows]
            for view, is_transposed in zip((VIEW_A, VIEW_B), transpose_flags, strict=True)
        )
        if is_sparse:
            second = sparse.csc_matrix(second.astype(float))
        variables = {
            "cell": {"X": make_cell_array(first, second)},
            "numbered": {"x2": second, "x1": first},
            "named": {"audio": first, "video": second},
            "struct": {"fea": {"audio": first, "video": second}},
        }[container]
        variables[label_name] = {
            "row": LABELS[rows],
            "column": LABELS[rows, None],
            "one-hot": np.eye(3)[LABELS[rows] - 1],
            "repeated": make_cell_array(LABELS[rows], LABELS[rows]),
        }[label_form]
        content |= {name + suffix: value for name, value in variables.items()}
    content |= {name: AUXILIARY_VARIABLES[name] for name in auxiliary_names}
    savemat(tmp_path / "set.mat", content)
    data = read_source(tmp_path / "set.mat")
    assert_views_equal(data, VIEW_A, VIEW_B)
    assert_array_equal(data.labels - data.labels.min(), LABELS - 1)


@pytest.mark.parametrize("mask_form", ["present", "absent", "transposed", "index lists"])
def test_mask_that_matches_zero_rows_marks_missing_views(write_mat, mask_form):
    presence_mask = np.ones((SAMPLE_COUNT, 2), bool)
    presence_mask[[1, 4], 0] = presence_mask[7, 1] = False
    mask = {
        "present": presence_mask * 1,
        "absent": ~presence_mask * 1,
        "transposed": presence_mask.T * 1,
        "index lists": make_cell_array(*(np.flatnonzero(flags) + 1 for flags in presence_mask.T)),
    }[mask_form]
    views = make_cell_array(VIEW_A * presence_mask[:, :1], VIEW_B * presence_mask[:, 1:])
    data = read_source(write_mat(X=views, W=mask, y=LABELS))
    assert_array_equal(data.presence_mask, presence_mask)
    assert "X1 is missing for 2 of 24 samples." in data.notes


def test_mask_over_complete_views_is_dropped(write_mat):
    mask = np.c_[LABELS > 1, LABELS < 3] * 1
    data = read_source(write_mat(a=VIEW_A, b=VIEW_B, mask=mask, y=LABELS))
    assert_views_equal(data, VIEW_A, VIEW_B)
    assert "Not a view: mask, as it looks like a mask, but matches no all-zero rows." in data.notes


def test_real_valued_matrix_named_y_is_a_view(write_mat):
    data = read_source(write_mat(X=VIEW_A, Y=VIEW_B))
    assert_views_equal(data, VIEW_A, VIEW_B)
    assert data.labels is None


def test_binary_matrix_named_y_beside_one_view_is_ambiguous(write_mat):
    path = write_mat(X=VIEW_A, Y=VIEW_B > 0)
    with pytest.raises(DataError, match="X, Y could hold the views"):
        read_source(path)
    assert_views_equal(read_source(path, views=["X", "Y"]), VIEW_A, VIEW_B > 0)


def test_training_samples_drawn_from_the_database_are_read_once(write_mat):
    splits = {"tr": slice(10, 16), "te": slice(8), "db": slice(8, None)}
    content = {
        f"{name}_{split}": values[rows]
        for name, values in {"I": VIEW_A, "T": VIEW_B, "L": LABELS}.items()
        for split, rows in splits.items()
    }
    data = read_source(write_mat(**content))
    assert_views_equal(data, VIEW_A, VIEW_B)
    assert data.annotations["split"].tolist() == ["test"] * 8 + ["database"] * 16


def test_unlabeled_numpy_views_have_samples_in_rows(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, a=VIEW_B, b=-VIEW_B)
    assert_views_equal(read_source(path), VIEW_B, -VIEW_B)
    np.savez(path, a=VIEW_B, b=VIEW_B[10:])
    with pytest.raises(DataError, match="rows or columns"):
        read_source(path)


def test_square_view_has_the_orientation_of_the_other_views(write_mat):
    square = np.triu(VIEW_B[:, :SAMPLE_COUNT])
    data = read_source(write_mat(X=make_cell_array(VIEW_A.T, square.T), y=LABELS))
    assert_views_equal(data, VIEW_A, square)


def test_vector_in_a_cell_array_is_a_view_unless_it_holds_classes(write_mat):
    data = read_source(write_mat(X=make_cell_array(VIEW_A, VIEW_B[:, :1], LABELS)))
    assert_views_equal(data, VIEW_A, VIEW_B[:, :1])
    assert_array_equal(data.labels, LABELS)


def test_string_variables_give_labels_ids_and_view_names(write_mat):
    labels, sample_ids = [f"class {label}" for label in LABELS], [f"p{row}" for row in ROWS]
    path = write_mat(
        X=VIEW_CELLS,
        y=make_cell_array(*labels),
        who=make_cell_array(*sample_ids),
        view_names=make_cell_array("rna", "atac"),
    )
    data = read_source(path, views=["atac", "rna"])
    assert_views_equal(data, VIEW_B, VIEW_A)
    assert (data.labels.tolist(), data.sample_ids.tolist()) == (labels, sample_ids)


def test_image_stack_is_flattened(tmp_path):
    np.savez(tmp_path / "set.npz", images=VIEW_B.reshape(-1, 6, 5), text=VIEW_A, labels=LABELS)
    data = read_source(tmp_path / "set.npz")
    assert_views_equal(data, VIEW_B, VIEW_A)
    assert data.image_shapes == {"images": (6, 5)}


def test_directory_of_npy_files_is_one_dataset(tmp_path):
    for name, values in {"a": VIEW_A, "b": VIEW_B, "labels": LABELS}.items():
        np.save(tmp_path / f"{name}.npy", values)
    data = read_source(tmp_path)
    assert list(data.views) == ["a", "b"]
    assert_array_equal(data.labels, LABELS)


@pytest.mark.parametrize(
    ("content", "cause", "options", "view_count"),
    [
        (
            {"X": VIEW_CELLS, "p": LABELS, "q": LABELS[::-1]},
            "p, q could be the labels",
            {"labels": "q"},
            2,
        ),
        (
            {"X": VIEW_CELLS, "noisy": make_cell_array(VIEW_A + 1, VIEW_B)},
            "X, noisy could hold",
            {"views": ["X"]},
            2,
        ),
        ({"a": VIEW_B, "b": VIEW_B + 1}, "rows or columns", {"samples_in": "rows"}, 2),
        ({"a": VIEW_A, "b": VIEW_A[1:]}, "rows or columns", {"views": ["a"]}, 1),
        (
            {"a": VIEW_A, "b": VIEW_B[1:], "y": LABELS},
            r"b \(23×30\) does not match",
            {"views": "a"},
            1,
        ),
        ({"X": VIEW_CELLS, "y": LABELS[1:]}, "the 23 labels in y", {"labels": False}, 2),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(
    write_mat, content, cause, options, view_count
):
    path = write_mat(**content)
    with pytest.raises(DataError, match=f"set.mat: .*{cause}") as exception_info:
        read_source(path)
    assert options.keys() <= {argument.parameter for argument in exception_info.value.arguments}
    assert len(list_choices(path).views) >= 2
    data = read_source(path, **options)
    assert (data.n_samples, len(data.views)) == (SAMPLE_COUNT, view_count)


def test_truncated_file_is_rejected_at_any_length(write_mat):
    path = write_mat(X=VIEW_CELLS, y=LABELS)
    content = path.read_bytes()
    for length in (0, 50, 128, 132, 1000, len(content) - 5):
        path.write_bytes(content[:length])
        with pytest.raises(DataError, match=r"set\.mat") as exception_info:
            read_source(path)
        assert str(path.parent) not in str(exception_info.value)


def test_object_array_is_never_unpickled(tmp_path):
    marker_path = tmp_path / "unpickled"

    class TouchOnUnpickle:
        def __reduce__(self):
            return marker_path.touch, ()

    np.savez(tmp_path / "set.npz", a=VIEW_A, b=make_cell_array(TouchOnUnpickle()))
    with pytest.raises(DataError, match="b holds pickled"):
        read_source(tmp_path / "set.npz")
    assert_views_equal(read_source(tmp_path / "set.npz", views=["a"]), VIEW_A)
    assert not marker_path.exists()


def test_oversized_declared_shape_is_rejected_before_allocation(tmp_path):
    shape, header = (10**6, 10**6), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with h5py.File(tmp_path / "large.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", shape, float, chunks=(10, 10))
    with (tmp_path / "large.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for path in (tmp_path / "large.npz", tmp_path / "large.mat"):
        with pytest.raises(DataError, match="the limit is 1,000,000,000"):
            read_source(path)


def test_compressed_variable_is_limited_by_its_decompressed_size(write_mat, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 50_000)
    with pytest.raises(DataError, match="unpacks to 80,"):
        read_source(write_mat(X=make_cell_array(np.zeros((1000, 10)))))


def test_large_sparse_matrix_stays_sparse_when_masked(write_mat):
    mask = np.ones((3000, 2), int)
    mask[:2, 0] = 0
    counts = sparse.random_array((6000, 3000), density=0.001, rng=0).tocsr()
    counts = counts.multiply(mask[:, 0]).tocsc()
    dense_view = np.random.default_rng(0).random((4, 3000))
    data = read_source(write_mat(X=make_cell_array(counts, dense_view), mask=mask))
    view = next(iter(data.views.values()))
    assert sparse.issparse(view)
    assert data.presence_mask.tolist() == (mask == 1).tolist()
    assert abs(view[2:] - counts.T[2:]).max() < 1e-6
