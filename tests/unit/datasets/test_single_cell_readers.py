"""The readers for AnnData, MuData and Cell Ranger output."""

import gzip

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

import viewlab as vl
from viewlab.datasets import limits
from viewlab.datasets.readers import list_choices, read_source
from viewlab.errors import DataError

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning"
)
COUNTS = np.array([[0, 7, 1, 0], [8, 0, 0, 2], [0, 0, 5, 3]], np.float32)
FEATURE_TYPES = ["Gene Expression", "Antibody Capture", "Gene Expression", "Antibody Capture"]


def create_and_write(create_object, path):
    """Write the result of `create_object()` to `path`, and return it."""
    with pd.option_context("future.infer_string", False):  # anndata writes only object strings
        annotated_data = create_object()
        annotated_data.write(path)
    return annotated_data


def make_anndata(matrix, cell_names, **obs_columns):
    obs = pd.DataFrame(obs_columns, index=list(cell_names))
    var = pd.DataFrame(index=list("pqrs"[: matrix.shape[1]]))
    return anndata.AnnData(matrix, obs=obs, var=var)


def make_mudata():
    rna = make_anndata(COUNTS, "abc", cell_type=pd.Categorical(["B", "T", None]), batch=[2, 1, 2])
    adt = make_anndata(sparse.csc_matrix([[0.0, 7], [8, 0]]), "ca")
    without_matrix = anndata.AnnData(obs=pd.DataFrame(index=list("abc")))
    return mudata.MuData({"rna": rna, "adt": adt, "airr": without_matrix})


@pytest.fixture
def cell_ranger_directory(tmp_path):
    with gzip.open(tmp_path / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_array(COUNTS.T.astype(int)))
    symbols = ["NA", "NA", "NA", "CD3"]
    features = "".join(
        f"ENSG{index}\t{symbols[index]}\t{FEATURE_TYPES[index]}\n" for index in range(4)
    )
    (tmp_path / "features.tsv.gz").write_bytes(gzip.compress(features.encode()))
    (tmp_path / "barcodes.tsv.gz").write_bytes(gzip.compress(b"AAAC-1\nAAAG-1\nAATT-1\n"))
    return tmp_path


def test_modalities_are_joined_by_cell_name_and_one_without_a_matrix_is_skipped(tmp_path):
    path = tmp_path / "cells.h5mu"
    in_memory = create_and_write(make_mudata, path)
    for data in (read_source(path), vl.load(in_memory)):
        assert list(data.views) == ["rna", "adt"] == list_choices(path).views
        assert_array_equal(data.views["rna"], COUNTS)
        assert_array_equal(data.views["adt"].toarray(), [[8, 0], [np.nan, np.nan], [0, 7]])
        assert data.presence_mask.tolist() == [[True, True], [True, False], [True, True]]
        assert data.labels.tolist() == ["B", "T", None]
        assert data.annotations["batch"].tolist() == [2, 1, 2]
    assert read_source(path, labels="batch").labels.tolist() == [2, 1, 2]


def test_anndata_is_split_by_feature_type_from_object_file_and_backed_file(tmp_path):
    def make_typed_anndata():
        adata = make_anndata(sparse.csr_matrix(COUNTS), "abc", label=["x", "y", "x"])
        adata.var["feature_types"] = FEATURE_TYPES
        return adata

    path = tmp_path / "cells.h5ad"
    in_memory = create_and_write(make_typed_anndata, path)
    for source in (in_memory, path, anndata.read_h5ad(path, backed="r")):
        data = vl.load(source)
        assert data.feature_names == {"Gene Expression": ["p", "r"], "Antibody Capture": ["q", "s"]}
        assert_array_equal(data.views["Antibody Capture"].toarray(), COUNTS[:, [1, 3]])
        assert (data.sample_ids.tolist(), data.labels.tolist()) == (list("abc"), list("xyx"))


def test_oversized_or_truncated_h5ad_is_rejected_with_the_cause(tmp_path, monkeypatch):
    path = tmp_path / "cells.h5ad"
    create_and_write(lambda: make_anndata(sparse.csr_matrix(COUNTS), "abc"), path)
    monkeypatch.setattr(limits, "MAX_CELLS", 6)
    assert read_source(path).views["cells"].shape == (3, 4)  # only stored values count
    monkeypatch.setattr(limits, "MAX_CELLS", 5)
    with pytest.raises(DataError, match="would hold 6 values"):
        read_source(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(DataError, match=r"cells\.h5ad cannot be read as AnnData"):
        read_source(path)


def test_cell_ranger_directory_has_a_view_for_each_feature_type(cell_ranger_directory):
    sample_sheet = "Barcode,cell_type\nAATT-1,T\nAAAC-1,B\nAAAG-1,T\n"
    (cell_ranger_directory / "cells.csv").write_text(sample_sheet)
    data = read_source(cell_ranger_directory)
    assert list(data.views) == FEATURE_TYPES[:2] == list_choices(cell_ranger_directory).views
    assert_array_equal(data.views["Gene Expression"].toarray(), COUNTS[:, [0, 2]])
    assert data.feature_names["Antibody Capture"] == ["NA", "CD3"]
    assert len(set(data.feature_names["Gene Expression"])) == 2
    assert data.labels.tolist() == ["B", "T", "T"]


def test_incomplete_cell_ranger_directory_is_rejected_with_the_cause(cell_ranger_directory):
    barcodes_path = cell_ranger_directory / "barcodes.tsv.gz"
    barcodes_path.write_bytes(gzip.compress(b"AAAC-1\n"))
    with pytest.raises(DataError, match="4 features and 3 barcodes, but the lists have 4 and 1"):
        read_source(cell_ranger_directory)
    barcodes_path.unlink()
    with pytest.raises(DataError, match=r"needs its barcodes\.tsv"):
        read_source(cell_ranger_directory)
