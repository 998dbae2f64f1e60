"""Reading CSV, TSV, Excel and Parquet files."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from viewlab.datasets import limits
from viewlab.datasets.readers import list_choices, read_source
from viewlab.errors import Argument, DataError

rng = np.random.default_rng(0)
IDS = [f"Pt-{i:02}" for i in range(1, 13)]
RNA = pd.DataFrame(rng.normal(size=(12, 4)).round(2), IDS, ["TP53", "EGFR", "MYC", "KRAS"])
LIPID = pd.DataFrame(rng.normal(size=(12, 3)).round(2), IDS, ["oleic", "stearic", "palmitic"])
LABELS = pd.DataFrame({"state": ["sick", "well", "well"] * 4}, IDS)
WIDE = pd.concat([RNA.add_prefix("rna_"), LIPID.add_prefix("lipid_")], axis=1)


@pytest.fixture
def write_tables(tmp_path):
    """A function that writes frames or strings as CSV files, and returns their directory."""

    def write_files(**tables):
        for name, table in tables.items():
            text = table if isinstance(table, str) else table.to_csv()
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        return tmp_path

    return write_files


def assert_view_equal(data, name, expected):
    assert_array_equal(data.views[name], np.asarray(expected, np.float32))


def test_absent_sample_becomes_missing_view_or_label(write_tables):
    extra_label = pd.DataFrame({"state": ["well"]}, ["Pt-99"])
    labels = pd.concat([LABELS[2:], extra_label])
    data = read_source(write_tables(a=RNA[:-1], b=LIPID[1:][::-1], labels=labels))
    assert data.sample_ids.tolist() == IDS
    assert np.argwhere(~data.presence_mask).tolist() == [[0, 1], [11, 0]]
    assert data.labels.tolist() == [None, None, *LABELS.state[2:]]
    assert "labels.csv: excluded Pt-99, which no view contains." in data.notes


@pytest.mark.parametrize("id_name", ["id", "", "animal"])
def test_numeric_ids_are_matched_and_excluded_from_features(write_tables, id_name):
    directory = write_tables(
        a=f"{id_name},u\n007,1\n12,2\n3,3\n", b=f"{id_name},v\n3.0,30\n7.0,10\n12.0,20\n"
    )
    data = read_source(directory)
    assert data.sample_ids.tolist() == ["007", "12", "3"]
    assert_view_equal(data, "a", [[1], [2], [3]])
    assert_view_equal(data, "b", [[10], [20], [30]])


def test_id_column_takes_precedence_over_row_numbers(write_tables):
    data = read_source(
        write_tables(a=RNA.reset_index(names="who"), b=LIPID[::-1].reset_index(names="subject"))
    )
    assert_view_equal(data, "a", RNA)
    assert_view_equal(data, "b", LIPID)
    assert not data.annotations


@pytest.mark.parametrize("style", ["no_header", "numbered_header", "spaces", "comment_header"])
def test_tables_without_ids_are_matched_by_position(write_tables, style):
    def format_table(frame):
        text = pd.DataFrame(frame.to_numpy()).to_csv(index=False, header=style == "numbered_header")
        if style == "comment_header":
            return "# " + ",".join("abcd"[: frame.shape[1]]) + "\n" + text
        return text.replace(",", "   ") if style == "spaces" else text

    data = read_source(
        write_tables(a=format_table(RNA), b=format_table(LIPID), labels="\n".join(LABELS.state))
    )
    assert_view_equal(data, "a", RNA)
    assert_view_equal(data, "b", LIPID)
    assert data.labels.tolist() == LABELS.state.tolist()


def test_empty_rows_are_preserved_when_matching_by_position(write_tables):
    data = read_source(
        write_tables(a="p,q\n1,5\n,\n3,7\n", b="r,s\n,\n4,8\n6,9\n", labels="label\n1\n\n0\n")
    )
    assert_view_equal(data, "a", [[1, 5], [nan, nan], [3, 7]])
    assert_view_equal(data, "b", [[nan, nan], [4, 8], [6, 9]])
    assert_array_equal(data.labels, [1, nan, 0])


def test_omics_table_with_gene_metadata_and_label_row_is_transposed(write_tables):
    text = "gene_id,symbol,Length,A1,B1,C1\nclass,,,x,y,x\nE1,TP53,900,1,2,4\nE2,MYC,70,5,0,7\n"
    data = read_source(write_tables(counts=text))
    assert_view_equal(data, "counts", [[1, 5], [2, 0], [4, 7]])
    assert (data.sample_ids.tolist(), data.labels.tolist()) == (["A1", "B1", "C1"], list("xyx"))


@pytest.mark.parametrize("text", ["A,B,gene\n5,2,E1\n3,4,E2\n", ",gene,A,B\n0,E1,5,2\n1,E2,3,4\n"])
def test_gene_column_is_detected_at_any_index(write_tables, text):
    data = read_source(write_tables(t=text))
    assert_view_equal(data, "t", [[5, 3], [2, 4]])
    assert (data.sample_ids.tolist(), data.feature_names["t"]) == (["A", "B"], ["E1", "E2"])


def test_gene_symbols_as_row_names_imply_samples_in_columns(write_tables):
    genes = [f"{a}{b}K{k}" for a in "ABCDEFGH" for b in "LMNOPQRS" for k in (1, 2)]
    counts = pd.DataFrame(rng.integers(0, 900, (128, 3)), genes, ["liver", "lung", "skin"])
    directory = write_tables(counts=counts)
    assert_view_equal(read_source(directory), "counts", counts.T)
    assert_view_equal(read_source(directory, samples_in="rows"), "counts", counts)


def test_quoted_line_breaks_are_parsed_across_arrow_blocks(write_tables):
    rows = "".join(f'S{i},"a\nb{i % 2}\n",{i}.5\n' for i in range(70_000))
    data = read_source(write_tables(t="id,label,x\n" + rows))
    assert_view_equal(data, "t", np.arange(70_000)[:, None] + 0.5)
    assert data.classes.tolist() == ["a\nb0", "a\nb1"]


def test_label_table_determines_orientation_of_tables_with_same_genes(write_tables):
    data = read_source(write_tables(cnv=-RNA.T, rna=RNA.T, labels=LABELS))
    assert_view_equal(data, "cnv", -RNA)


def test_wide_table_is_grouped_by_prefix(write_tables):
    table = WIDE.assign(batch=[1, 2] * 6, sex=list("FM") * 6, age=range(40, 64, 2), result=LABELS)
    table = table.assign(visit_date="31.01.2024", line=range(1, 13))
    path = write_tables(study=table) / "study.csv"
    data = read_source(path)
    assert list(data.views) == ["rna", "lipid"] == list_choices(path).views
    assert_view_equal(data, "lipid", LIPID)
    assert data.labels.tolist() == LABELS.state.tolist()
    assert list(data.annotations) == ["batch", "sex", "age", "visit_date"]
    assert list(read_source(path, views=["lipid"]).views) == ["lipid"]
    data = read_source(path, views={"custom": ["age", "rna_MYC"]}, labels="sex")
    assert_view_equal(data, "custom", table[["age", "rna_MYC"]])
    assert data.labels[:2].tolist() == ["F", "M"]


def test_categories_are_one_hot_encoded_and_labels_are_not_features(write_tables):
    text = "id,dose,smoker,diagnosis\na,1,yes,Flu\nb,2.5,,cold\nc,3,no,flu.\nd,4,yes,Flu\n"
    data = read_source(write_tables(clinic=text, scan="id,v\na,1\nb,5\nc,2\nd,2\n"))
    assert data.feature_names["clinic"] == ["dose", "smoker=no", "smoker=yes"]
    assert_view_equal(data, "clinic", [[1, 0, 1], [2.5, nan, nan], [3, 1, 0], [4, 0, 1]])
    assert data.labels.tolist() == ["Flu", "cold", "Flu", "Flu"]


def test_one_hot_labels_are_decoded_to_column_names(write_tables):
    data = read_source(write_tables(rna=RNA, labels=pd.get_dummies(LABELS.state, dtype=int)))
    assert data.labels.tolist() == LABELS.state.tolist()


def test_sample_sheet_provides_labels_and_annotations(write_tables):
    sheet = LABELS.rename(columns={"state": "condition"}).assign(sex=list("FM") * 6, age=50)
    data = read_source(write_tables(rna=RNA, metadata=sheet[::-1]))
    assert (list(data.views), list(data.annotations)) == (["rna"], ["sex", "age"])
    assert data.labels.tolist() == LABELS.state.tolist()


NUMBER_AND_HEADER_FORMATS = {
    "thousands_minus_boolean": ('a,b\n"1,234.5",−2\n7,TRUE\n', [[1234.5, -2], [7, 1]]),
    "decimal_comma": ("a;b\n1.234,5;2\n1\xa0000;0,5\n", [[1234.5, 2], [1000, 0.5]]),
    "semicolon_implies_decimal_comma": ("a;b\n1,234;5\n7;2\n", [[1.234, 5], [7, 2]]),
    "total_row": ("a,b\n1,5\n2,7\n4,1\n7,13\n", [[1, 5], [2, 7], [4, 1]]),
    "numeric_header": ("id,400,410\nS1,5,2\nS2,3,4\n", [[5, 2], [3, 4]]),
    "ids_without_header": ("S1,5,2\nS2,3,4\nS3,1,1\n", [[5, 2], [3, 4], [1, 1]]),
    "sparse_first_row": ("5,,\n1,7,3\n6,2,4\n", [[5, nan, nan], [1, 7, 3], [6, 2, 4]]),
    "footnote": ("id,a,b\nS1,5,2\nS2,3,4\n,,\nSource: our lab,,\n", [[5, 2], [3, 4]]),
    "trailing_delimiter": ("a,b\n5,2,\n3,4,\n", [[5, 2], [3, 4]]),
    "late_decimal_comma": ("a;b\n" + "5;2\n" * 99 + "1,5;4\n", [[5, 2]] * 99 + [[1.5, 4]]),
    "integer_ids": ("mouse,a\n" + "".join(f"{9 + i * i},0.5\n" for i in range(9)), [[0.5]] * 9),
    "counting_feature": (
        "id,x\n" + "".join(f"S{i},{i}\n" for i in range(12)),
        np.arange(12)[:, None],
    ),
    "leading_comments": ("#c\n" * 100 + "a,b\n5,2\n3,4\n", [[5, 2], [3, 4]]),
}


@pytest.mark.parametrize("case", NUMBER_AND_HEADER_FORMATS)
def test_number_and_header_formats_are_parsed(write_tables, case):
    text, expected = NUMBER_AND_HEADER_FORMATS[case]
    assert_view_equal(read_source(write_tables(t=text)), "t", expected)


@pytest.mark.parametrize(
    ("tables", "message", "options"),
    [
        ({"a": RNA, "b": LIPID.to_csv(index=False)}, "b.csv has none", {"id_column": False}),
        ({"a": RNA, "b": LIPID.rename(index="z{}".format)}, "share no sample", {"views": ["a"]}),
        ({"a": RNA, "b": LIPID.iloc[[0, 1, 2, 0]]}, r"duplicate.*\(Pt-01\)", {"views": ["a"]}),
        ({"a": "x,z\n5,2\n3,4\n", "b": "w\n5\n"}, "a.csv has 2, b.csv has 1", {"views": ["a"]}),
        ({"a": RNA, "b": LABELS, "c": LABELS[::-1].set_axis(IDS)}, "could be", {"labels": "c"}),
        ({"a": "x,z\n5,2\n3,4\n1,ca. 3\n"}, "'ca. 3' in column 'z'", {"annotations": ["z"]}),
        ({"a": "x,z\n5,2%\n3,4%\n"}, "'2%' in column 'z'", {"annotations": ["z"]}),
        ({"a": "x\tz\n1,234\t2\n3\t4\n"}, "1,234 may have a decimal comma", {"decimal": ","}),
        ({"a": "x,z,w\n5,2,1\n3,4,1\n1,3"}, "has 2 cells, and the others have 3", None),
        ({"a": "x,z\n5,2\n3,inf\n"}, "a.csv.*infinity", None),
        ({"a": "x,z\n"}, "a.csv has no rows", None),
        ({"a": ""}, "a.csv is empty", None),
    ],
)
def test_ambiguous_or_corrupt_table_raises_with_cause(write_tables, tables, message, options):
    directory = write_tables(**tables)
    with pytest.raises(DataError, match=message):
        read_source(directory)
    if options:
        assert "a" in list_choices(directory).tables
        assert "a" in read_source(directory, **options).views


@pytest.mark.parametrize(
    ("tables", "options", "expected"),
    [
        (
            {"a": RNA, "b": LIPID.to_csv(index=False)},
            {},
            [("id_column", None), ("id_column", False)],
        ),
        ({"a": RNA, "b": LIPID.rename(index="z{}".format)}, {}, [("id_column", None)]),
        ({"a": RNA, "b": LIPID.iloc[[0, 1, 2, 0]]}, {}, [("id_column", None)]),
        ({"a": RNA}, {"id_column": "absent"}, [("id_column", None)]),
        ({"a": "x,z\n5,2\n3,4\n", "b": "w\n5\n"}, {}, [("samples_in", "columns")]),
        ({"a": RNA}, {"samples_in": "diagonal"}, [("samples_in", None)]),
        ({"a": "x,z\n5,2%\n3,4%\n"}, {}, [("annotations", None)]),
        ({"a": "x\tz\n1,234\t2\n3\t4\n"}, {}, [("decimal", ","), ("decimal", ".")]),
        ({"a": RNA}, {"decimal": ";"}, [("decimal", None)]),
        ({"a": RNA}, {"labels": 3}, [("labels", None)]),
        ({"a": RNA, "b": LIPID}, {"labels": "b"}, [("labels", None)]),
        ({"a": RNA, "b": LIPID}, {"views": {"v": ["TP53"]}}, [("views", None)]),
    ],
)
def test_error_carries_each_keyword_as_argument(write_tables, tables, options, expected):
    with pytest.raises(DataError) as raised:
        read_source(write_tables(**tables), **options)
    assert raised.value.arguments == [Argument(*argument) for argument in expected]
    assert "=" not in raised.value.format_message(lambda argument: "")


def test_error_prefixed_with_source_name_retains_arguments(write_tables):
    directory = write_tables(a=RNA, b=LABELS, c=LABELS[::-1].set_axis(IDS))
    with pytest.raises(DataError, match=f"^{directory.name}: Any of") as raised:
        read_source(directory)
    assert raised.value.arguments == [Argument("labels"), Argument("labels", False)]


def test_format_message_does_not_alter_names_that_resemble_keywords(write_tables):
    directory = write_tables(**{"views=False": "a,labels='x'\n5,2\n3,4\n1,decimal='?'\n"})
    with pytest.raises(DataError) as raised:
        read_source(directory)
    message = raised.value.format_message(lambda argument: f"--{argument.parameter}")
    assert message.startswith("""views=False.csv: "decimal='?'" in column "labels='x'",""")
    assert message.endswith(" with --annotations.")
    assert raised.value.arguments == [Argument("annotations")]


def test_workbook_sheets_become_views(tmp_path):
    with pd.ExcelWriter(tmp_path / "study.XLSX", engine="openpyxl") as workbook:
        pd.DataFrame(["About this file"]).to_excel(workbook, sheet_name="README")
        RNA.to_excel(workbook, sheet_name="rna", startrow=3, startcol=1)
        workbook.sheets["rna"]["A1"] = "Expression"
        LIPID[::-1].T.to_excel(workbook, sheet_name="lipid")
        LABELS.to_excel(workbook, sheet_name="Labels")
    data = read_source(tmp_path / "study.XLSX")
    assert (data.name, list(data.views)) == ("study", ["rna", "lipid"])
    assert_view_equal(data, "rna", RNA)
    assert_view_equal(data, "lipid", LIPID)
    assert data.labels.tolist() == LABELS.state.tolist()


def test_list_of_parquet_and_gzip_files_is_read_in_order(tmp_path):
    paths = [tmp_path / name for name in ("rna.tsv.gz", "lipid.parquet", "labels.parquet")]
    paths[0].write_bytes(gzip.compress(RNA.to_csv(sep="\t").encode()))
    pd.DataFrame({"vector": list(LIPID.to_numpy())}, IDS)[::-1].to_parquet(paths[1])
    LABELS.astype("category").to_parquet(paths[2])
    data = read_source(paths)
    assert list(data.views) == ["rna", "lipid"]
    assert_view_equal(data, "lipid", LIPID)
    assert data.labels.tolist() == LABELS.state.tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_table_above_cell_limit_is_rejected(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"t{suffix}"
    write_table = {".csv": RNA.to_csv, ".xlsx": RNA.to_excel, ".parquet": RNA.to_parquet}[suffix]
    write_table(path)
    monkeypatch.setattr(limits, "MAX_CELLS", 40)
    with pytest.raises(DataError, match=rf"^t\{suffix} would hold 6\d values"):
        read_source(path)
