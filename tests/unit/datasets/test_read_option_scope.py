"""An option of `vl.load` applies only to the files of a directory that are compatible with it."""

import pandas as pd
import pytest

import viewlab as vl
from helpers import make_blobs


def write_table(path, separator, make_cells):
    """Write six rows of an ID and the two cells that `make_cells(row)` returns."""
    header = ["id", f"{path.stem}1", f"{path.stem}2"]
    rows = [header, *([f"s{row}", *make_cells(row)] for row in range(6))]
    path.write_text("\n".join(map(separator.join, rows)))


@pytest.mark.parametrize("point_value", ["1.876", "0.876", "12.5"])
def test_decimal_comma_does_not_apply_to_a_file_with_decimal_points(tmp_path, point_value):
    write_table(tmp_path / "commas.tsv", "\t", lambda row: ["1,234", f"{row + 2},234"])
    write_table(tmp_path / "points.tsv", "\t", lambda row: [point_value, f"{row + 2}.125"])
    with pytest.raises(vl.DataError, match="decimal comma"):
        vl.load(tmp_path)
    data = vl.load(tmp_path, decimal=",")
    first_values = [view[0, 0] for view in data.views.values()]
    assert first_values == pytest.approx([1.234, float(point_value)])


@pytest.mark.parametrize(("separator", "expected"), [(";", 1876), ("\t", 1.876), (",", 1.876)])
def test_decimal_comma_extends_only_to_files_with_the_same_separator(tmp_path, separator, expected):
    write_table(tmp_path / "a.csv", ";", lambda row: ["0,5", str(row * row)])
    write_table(tmp_path / "b.csv", separator, lambda row: ["1.876", str(row * row)])
    assert vl.load(tmp_path, decimal=",").views["b"][0, 0] == pytest.approx(expected)


def test_decimal_comma_implies_thousands_points_in_a_file_without_commas(tmp_path):
    write_table(tmp_path / "sums.csv", ";", lambda row: ["1.876", f"{row + 1}.000"])
    assert vl.load(tmp_path / "sums.csv", decimal=",").views["sums"][0].tolist() == [1876, 1000]


def test_orientation_applies_only_to_the_transposed_table(tmp_path):
    sample_ids = [f"s{row}" for row in range(180)]
    for name, view in make_blobs().views.items():
        table = pd.DataFrame(view, sample_ids).add_prefix(name)
        (table.T if name == "a" else table).to_csv(tmp_path / f"{name}.csv")
    data = vl.load(tmp_path, samples_in="columns")
    assert [view.shape for view in data.views.values()] == [(180, 12), (180, 20)]
