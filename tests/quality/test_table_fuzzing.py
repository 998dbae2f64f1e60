"""Property-based tests of the table reader, on generated CSV files."""

import csv

import numpy as np
import pandas as pd
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from viewlab.datasets.readers import read_source
from viewlab.errors import DataError

rng = np.random.default_rng(0)
IDS = [f"Pt-{i:02}" for i in range(1, 13)]
RNA = pd.DataFrame(rng.normal(size=(12, 4)).round(2), IDS, ["TP53", "EGFR", "MYC", "KRAS"])
RNA.iloc[3, 1] = np.nan
LIPID = pd.DataFrame(rng.normal(size=(12, 3)).round(2), IDS, ["oleic", "stearic", "palmitic"])
LABELS = pd.DataFrame({"state": ["sick", "well", "well"] * 4}, IDS)

PREAMBLES = [[], [["My study"], []], [["Made", "today"], ["By", "me"], []]]
CSV_DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from([",", ";", "\t", "|"]),
        "decimal_mark": st.sampled_from(".,"),
        "corner": st.sampled_from(["", "id", "Name", None]),
        "preamble": st.sampled_from(PREAMBLES),
        "na_value": st.sampled_from(["", "NA", "n/a", "#DIV/0!"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "suffix": st.sampled_from([".csv", ".CSV", ".txt"]),
        "sample_order": st.permutations(range(12)),
        "format_id": st.sampled_from([str, str.upper, lambda name: name.replace("-", ".")]),
        "is_transposed": st.booleans(),
        "has_empty_row": st.booleans(),
        "has_total_row": st.booleans(),
    }
)
CELLS = st.sampled_from(["", "1", "2", "0.5", "a", "S1", "id", "label", "NA", '"', "Total", "gene"])
CSV_TEXTS = st.lists(st.lists(CELLS, max_size=4).map(",".join), max_size=6).map("\n".join)


def write_csv(frame, path, dialect):
    """Write `frame` to `path` in a dialect drawn from `CSV_DIALECTS`."""
    values = frame.to_numpy()[dialect["sample_order"]]
    row_names = [dialect["format_id"](IDS[i]) for i in dialect["sample_order"]]
    column_names = list(frame.columns)
    is_numeric = values.dtype.kind == "f"
    if is_numeric and dialect["is_transposed"]:
        values, row_names, column_names = values.T, column_names, row_names
    if is_numeric and dialect["has_total_row"]:
        values = np.vstack([values, np.nansum(values, axis=0).round(2)])
        row_names.append("Total")

    def format_cell(value):
        if pd.isna(value):
            return dialect["na_value"]
        return str(value).replace(".", dialect["decimal_mark"])

    rows = [[name, *map(format_cell, row)] for name, row in zip(row_names, values, strict=True)]
    if dialect["has_empty_row"]:
        rows.insert(2, [""] * len(rows[0]))
    header = column_names if dialect["corner"] is None else [dialect["corner"], *column_names]
    path = path.with_suffix(dialect["suffix"])
    with path.open("w", encoding=dialect["encoding"], newline="") as file:
        writer = csv.writer(
            file,
            delimiter=dialect["delimiter"],
            quoting=dialect["quoting"],
            lineterminator=dialect["newline"],
        )
        writer.writerows([*dialect["preamble"], header, *rows])


@settings(max_examples=80, phases=[Phase.generate])
@given(CSV_DIALECTS, CSV_DIALECTS, CSV_DIALECTS)
def test_dataset_is_independent_of_csv_dialect(
    tmp_path_factory, rna_dialect, lipid_dialect, label_dialect
):
    directory = tmp_path_factory.mktemp("study")
    write_csv(RNA, directory / "rna", rna_dialect)
    write_csv(LIPID, directory / "lipid", lipid_dialect)
    write_csv(LABELS, directory / "Labels", label_dialect)
    data = read_source(directory)
    rows = [int(sample_id[-2:]) - 1 for sample_id in data.sample_ids]
    assert sorted(rows) == list(range(len(IDS)))
    assert_array_equal(data.views["rna"], RNA.to_numpy(np.float32)[rows])
    assert_array_equal(data.views["lipid"], LIPID.to_numpy(np.float32)[rows])
    assert data.labels.tolist() == LABELS.state.iloc[rows].tolist()
    assert data.feature_names == {"lipid": list(LIPID), "rna": list(RNA)}


@settings(max_examples=200)
@given(
    CSV_TEXTS,
    st.sampled_from([None, "id,x\nS1,1\na,2\n", "1,2\n3,4\n"]),
    st.sampled_from([None, "columns"]),
)
def test_arbitrary_text_gives_dataset_or_specific_error(
    tmp_path_factory, text, second_text, samples_in
):
    directory = tmp_path_factory.mktemp("fuzz")
    (directory / "t.csv").write_text(text)
    if second_text:
        (directory / "u.csv").write_text(second_text)
    try:
        message = " ".join(read_source(directory, samples_in=samples_in).notes)
    except DataError as error:
        message = str(error)
    assert str(directory) not in message
    assert "cannot be read as" not in message or '"' in text
