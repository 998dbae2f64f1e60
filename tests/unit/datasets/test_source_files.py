"""Collecting the files of a source from directories and zip archives."""

import zipfile

import pytest

from viewlab.datasets import limits
from viewlab.datasets.readers import read_source
from viewlab.errors import DataError

CSV_TEXT = "id,x,z\na,5,2\nb,3,4\n"


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_hidden_files_documentation_and_figures_in_zip_are_skipped(tmp_path):
    tables = {"s/v10.csv": CSV_TEXT, "s\\v2.csv": CSV_TEXT}
    other_files = dict.fromkeys(["__MACOSX/s/._v2.csv", "s/README.txt", "s/plot.png"], "x")
    data = read_source(write_zip(tmp_path / "study.ZIP", tables | other_files))
    assert (data.name, list(data.views)) == ("study", ["v2", "v10"])
    assert "Skipped files that are not data: plot.png, README.txt." in data.notes


def test_zip_member_outside_archive_root_is_rejected(tmp_path):
    for member_name in ("../a.csv", str(tmp_path / "a.csv")):
        with pytest.raises(DataError, match="outside the archive's root"):
            read_source(write_zip(tmp_path / "study.zip", {member_name: CSV_TEXT}))
    assert not (tmp_path / "a.csv").exists()


def test_zip_above_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(DataError, match=r"study\.zip unpacks to 2,000 bytes"):
        read_source(write_zip(tmp_path / "study.zip", {"a.csv": "1\n" * 1000}))


@pytest.mark.parametrize("suffix", ["mat", "npz", "h5mu", "xlsx", "parquet", "zip", "csv", "doc"])
def test_invalid_file_error_has_file_name_but_no_directory(tmp_path, suffix):
    path = tmp_path / f"invalid.{suffix}"
    path.write_bytes(bytes(range(256)) * 4)
    with pytest.raises(DataError, match=f"^invalid.{suffix}") as raised:
        read_source(path)
    assert str(tmp_path) not in str(raised.value)
