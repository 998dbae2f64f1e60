"""Reading the layouts that portals, instruments, pandas, NumPy and R export."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from viewlab.datasets.readers import list_choices, read_source
from viewlab.errors import Argument, DataError

rng = np.random.default_rng(0)
SAMPLE_COUNT = 24
LABELS = rng.permutation(SAMPLE_COUNT) % 3
VIEW_A = rng.normal(5, 2, (SAMPLE_COUNT, 6)).round(3).astype(np.float32)
VIEW_B = rng.normal(5, 2, (SAMPLE_COUNT, 4)).round(3).astype(np.float32)
PATIENTS = [f"TCGA-AB-{1000 + i}" for i in range(SAMPLE_COUNT)]
GENES = ["TP53", "MYC", "EGFR", "KRAS", "PTEN", "ESR1"]


def make_transposed_frame(values, sample_ids, corner, feature_names=GENES):
    """Return a frame of features by samples, whose index is called `corner`."""
    index = pd.Index(feature_names[: values.shape[1]], name=corner)
    return pd.DataFrame(values.T, index, sample_ids)


def write_transposed_tsv(path, values, sample_ids, corner, feature_names=GENES):
    make_transposed_frame(values, sample_ids, corner, feature_names).to_csv(path, sep="\t")


def assert_dataset_equal(data, expected_views, expected_labels=None):
    assert len(data.views) == len(expected_views)
    for actual, expected in zip(data.views.values(), expected_views, strict=True):
        assert_array_equal(actual, expected)
    if expected_labels is None:
        assert data.labels is None
    else:
        assert list(data.labels) == list(expected_labels)


def test_cbioportal_study_joins_matrices_and_clinical_tables(tmp_path):
    sample_ids = [f"{patient}-01" for patient in PATIENTS]
    mrna = make_transposed_frame(VIEW_A, sample_ids, "Hugo_Symbol")
    mrna.insert(0, "Entrez_Gene_Id", range(6))
    mrna.to_csv(tmp_path / "data_mrna.txt", sep="\t")
    write_transposed_tsv(tmp_path / "data_rppa.txt", VIEW_B, sample_ids, "Composite.Element.REF")
    subtypes = np.array(["LumA", "Basal", "[Not Available]"])[LABELS]
    samples = pd.DataFrame({"PATIENT_ID": PATIENTS, "SAMPLE_ID": sample_ids, "TMB": VIEW_A[:, 0]})
    patients = pd.DataFrame({"PATIENT_ID": PATIENTS, "SUBTYPE": subtypes, "AGE": LABELS + 50})
    comments = "".join(f"#{cell}\t{cell}\t{cell}\n" for cell in ("Name", "Text", "STRING", "1"))
    for name, table in {"sample": samples, "patient": patients[::-1]}.items():
        text = comments + table.to_csv(sep="\t", index=False)
        (tmp_path / f"data_clinical_{name}.txt").write_text(text)
    (tmp_path / "meta_study.txt").write_text("type_of_cancer: brca\nname: A study, of 24\n")
    (tmp_path / "data_mutations.txt").write_text(
        "#version 2.4\nHugo_Symbol\tTumor_Sample_Barcode\nTP53\tx\n"
    )
    data = read_source(tmp_path)
    assert_dataset_equal(data, [VIEW_A, VIEW_B], np.array(["LumA", "Basal", None])[LABELS])
    assert data.feature_names["data_mrna"] == GENES
    assert data.annotations["AGE"].tolist() == (LABELS + 50).tolist()
    assert "Skipped data_mutations.txt" in " ".join(data.notes)


def test_geo_characteristics_become_labels_and_annotations(tmp_path):
    sample_ids = [f"GSM{i}" for i in range(SAMPLE_COUNT)]
    states = np.array(["well", "ill", "cured"])[LABELS]
    mixed_characteristics = [f"age: {i}" if i % 2 else "sex: F" for i in range(SAMPLE_COUNT)]
    metadata = {
        "!Series_title": ["A: study"],
        "!Sample_geo_accession": sample_ids,
        "!Sample_characteristics_ch1": [f"disease state: {state}" for state in states],
        "!Sample_characteristics_ch2": mixed_characteristics,
    }
    preamble = "".join(
        "\t".join([key, *(f'"{cell}"' for cell in cells)]) + "\n" for key, cells in metadata.items()
    )
    path = tmp_path / "GSE1_series_matrix.txt"

    def write_series(table):
        path.write_text(f"{preamble}!series_matrix_table_begin\n{table}!series_matrix_table_end\n")

    probes = ["a_1", "a_2", "a_3", "b_1", "b_2", "b_3"]
    write_series(make_transposed_frame(VIEW_A, sample_ids, "ID_REF", probes).to_csv(sep="\t"))
    data = read_source(path)
    assert_dataset_equal(data, [VIEW_A], states)
    assert data.annotations["age"][1::2].tolist() == list(range(1, SAMPLE_COUNT, 2))
    write_series("ID_REF\tGSM0\n")
    with pytest.raises(DataError, match="supplementary files"):
        read_source(path)


def test_maxquant_uses_lfq_intensities_without_decoys(tmp_path):
    proteins = [f"P{i};Q{i}" for i in range(6)]
    sample_ids = [f"run{i}" for i in range(SAMPLE_COUNT)]
    columns = {"Protein IDs": proteins, "Majority protein IDs": proteins, "Intensity": 1}
    intensities = {"Intensity": 2 * VIEW_A, "LFQ intensity": np.where(VIEW_A < 3, 0, VIEW_A)}
    for prefix, values in intensities.items():
        columns |= {f"{prefix} {name}": row for name, row in zip(sample_ids, values, strict=True)}
    columns["Reverse"] = ["", "+", "", "", "", ""]
    pd.DataFrame(columns).to_csv(tmp_path / "proteinGroups.txt", sep="\t", index=False)
    design = pd.DataFrame({"sample": sample_ids, "group": LABELS})
    design.to_csv(tmp_path / "design.csv", index=False)
    expected = np.delete(np.where(VIEW_A < 3, np.nan, VIEW_A), 1, axis=1)
    assert_dataset_equal(read_source(tmp_path), [expected], LABELS)


@pytest.mark.parametrize("row_name", ["Label", "Muscle loss"])
def test_label_row_implies_samples_in_columns(tmp_path, row_name):
    sample_ids = [f"PIF_{i}" for i in range(SAMPLE_COUNT)]
    metabolites = [f"acid {k}" for k in range(6)]
    peaks = make_transposed_frame(VIEW_A, sample_ids, "Patient ID", metabolites).astype(object)
    classes = np.array(["a", "b", "c"])[LABELS]
    label_row = pd.DataFrame([classes], [row_name], sample_ids)
    pd.concat([label_row, peaks]).to_csv(tmp_path / "peaks.csv", index_label="Patient ID")
    assert_dataset_equal(read_source(tmp_path), [VIEW_A], classes)


def test_sample_corner_is_overridden_by_known_genes_and_otherwise_ambiguous(tmp_path):
    path, sample_ids = tmp_path / "xena.tsv", [f"GTEX-{i}F" for i in range(SAMPLE_COUNT)]
    write_transposed_tsv(path, VIEW_A, sample_ids, "sample")
    assert_dataset_equal(read_source(path), [VIEW_A])
    write_transposed_tsv(path, VIEW_A, sample_ids, "sample", [f"ENSG0{k}" for k in range(6)])
    message = r"ENSG00, .*samples_in='columns'.*samples_in='rows'"
    with pytest.raises(DataError, match=message) as raised:
        read_source(path)
    assert [argument.value for argument in raised.value.arguments] == ["columns", "rows"]
    assert_dataset_equal(read_source(path, samples_in="columns"), [VIEW_A])


def test_barcodes_of_different_lengths_match_only_one_to_one(tmp_path):
    aliquot_ids = [f"{patient}-01A-11R" for patient in PATIENTS]
    sample_ids = [f"{patient}-01" for patient in PATIENTS]
    write_transposed_tsv(tmp_path / "a.tsv", VIEW_A, aliquot_ids, "sample")
    write_transposed_tsv(tmp_path / "b.tsv", VIEW_B[::-1], sample_ids[::-1], "sample")
    labels = pd.DataFrame({"patient": PATIENTS, "label": LABELS})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    assert_dataset_equal(read_source(tmp_path), [VIEW_A, VIEW_B], LABELS)
    paired_ids = [f"{patient}-{tissue}" for patient in PATIENTS[:12] for tissue in ("02", "11")]
    write_transposed_tsv(tmp_path / "b.tsv", VIEW_B, paired_ids, "sample")
    with pytest.raises(DataError, match="share no sample"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    "header", [("sample", "feature", "view", "value"), ("Patient", "Analyte", "Assay", "Result")]
)
def test_long_table_is_pivoted(tmp_path, header):
    rows = [
        (f"s{i}", GENES[j], view_name, values[i, j], "aab"[LABELS[i]])
        for view_name, values in {"rna": VIEW_A, "protein": VIEW_B}.items()
        for i, j in np.ndindex(values.shape)
    ]
    path, table = tmp_path / "long.csv", pd.DataFrame(rows[:-1], columns=[*header, "condition"])
    table.to_csv(path, index=False)
    expected_protein = VIEW_B.copy()
    expected_protein[-1, -1] = np.nan
    conditions = ["aab"[label] for label in LABELS]
    assert_dataset_equal(read_source(tmp_path), [VIEW_A, expected_protein], conditions)
    table.astype(str).replace(str(table.iloc[0, 3]), "about 5").to_csv(path, index=False)
    with pytest.raises(DataError, match=r"'about 5' .* data row 1, is not a valid number"):
        read_source(tmp_path)
    pd.concat([table, table[:1]]).to_csv(path, index=False)
    with pytest.raises(DataError, match="several values of TP53 for s0"):
        read_source(tmp_path)


@pytest.mark.parametrize("template", ["{view}_{split}", "{split}-{view}", "{split}/{view}"])
@pytest.mark.parametrize("style", ["no_header", "no_index", "default_index", "named", "transposed"])
def test_train_and_test_files_are_stacked_with_split_annotation(tmp_path, template, style):
    for split, rows in {"test": slice(16, None), "train": slice(16)}.items():
        for view, values in {"a": VIEW_A, "b": VIEW_B, "labels": LABELS[:, None]}.items():
            path = tmp_path / f"{template.format(view=view, split=split)}.csv"
            path.parent.mkdir(exist_ok=True)
            table = pd.DataFrame(values[rows])
            if style in ("named", "transposed"):
                table = table.set_axis(PATIENTS[rows]).add_prefix(view)
            if style == "named" and split == "test":
                table = table.iloc[:, ::-1]
            if style == "transposed" and view != "labels":
                table = table.T
            has_index = style not in ("no_header", "no_index")
            table.to_csv(path, header=style != "no_header", index=has_index)
    data = read_source(tmp_path)
    assert_dataset_equal(data, [VIEW_A, VIEW_B], LABELS)
    assert list(data.views) == ["a", "b"]
    assert data.annotations["split"].tolist() == ["train"] * 16 + ["test"] * 8


def test_test_split_may_lack_labels_but_not_features(tmp_path):
    table = pd.DataFrame(VIEW_A, columns=GENES).assign(target=LABELS)
    table[:16].to_csv(tmp_path / "train.csv", index=False)
    table[16:].drop(columns="target").to_csv(tmp_path / "test.csv", index=False)
    data = read_source(tmp_path)
    assert_array_equal(data.views["data"], VIEW_A)
    assert_array_equal(data.labels, np.where(np.arange(SAMPLE_COUNT) < 16, LABELS, np.nan))
    pd.DataFrame(VIEW_B).add_prefix("x").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(DataError, match="named as splits of one table"):
        read_source(tmp_path)


@pytest.mark.parametrize("has_header", [False, True])
def test_class_code_column_is_labels_if_shared_and_otherwise_ambiguous(tmp_path, has_header):
    for name, values in {"a": VIEW_A, "b": VIEW_B}.items():
        table = pd.concat([pd.DataFrame(values), pd.DataFrame(LABELS)], axis=1)
        table.to_csv(tmp_path / f"{name}.csv", index=False, header=has_header)
    assert_dataset_equal(read_source(tmp_path), [VIEW_A, VIEW_B], LABELS)
    path, title = tmp_path / "a.csv", "0 (2)" if has_header else "column 7"
    with pytest.raises(DataError, match="only a few distinct integers") as raised:
        read_source(path)
    assert f"labels={title!r}" in str(raised.value)
    assert raised.value.arguments == [Argument("labels", title), Argument("labels", False)]
    assert_dataset_equal(read_source(path, labels=title), [VIEW_A], LABELS)
    assert_dataset_equal(read_source(path, labels=False), [np.c_[VIEW_A, LABELS]])


@pytest.mark.parametrize(
    "leaked_columns",
    [10 - LABELS[:, None], np.eye(3)[LABELS], np.arange(SAMPLE_COUNT)[::-1, None] + 500],
    ids=["class_codes", "one_hot", "ids"],
)
def test_labels_and_ids_inside_matrix_are_excluded(tmp_path, leaked_columns):
    np.savez(tmp_path / "data.npz", a=np.c_[VIEW_A, leaked_columns], b=VIEW_B, y=LABELS)
    data = read_source(tmp_path / "data.npz")
    assert_dataset_equal(data, [VIEW_A, VIEW_B], LABELS)
    assert "a: excluded feature 7" in " ".join(data.notes)


def test_class_attributes_and_strong_marker_remain_features(tmp_path):
    class_attributes = rng.integers(9, size=(3, 12))[LABELS]
    view_with_marker = np.c_[VIEW_A, LABELS + (np.arange(SAMPLE_COUNT) == 5)]
    path = tmp_path / "data.npz"
    np.savez(path, a=view_with_marker, b=class_attributes, y=LABELS)
    assert_dataset_equal(read_source(path), [view_with_marker, class_attributes], LABELS)


def test_numeric_header_inside_matrix_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.r_[np.arange(6)[None], VIEW_A])
    with pytest.raises(DataError, match="like a header"):
        read_source(tmp_path / "a.npy")


def test_labels_option_selects_only_numeric_column_of_table(tmp_path):
    pd.DataFrame(VIEW_A, PATIENTS, GENES).to_csv(tmp_path / "rna.csv")
    clinic = pd.DataFrame({"sample_id": PATIENTS, "stage": LABELS + 1})
    clinic.to_csv(tmp_path / "clinic.csv", index=False)
    assert_dataset_equal(read_source(tmp_path, labels="stage"), [VIEW_A], LABELS + 1)


def test_labels_option_selects_column_of_matrix(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, a=VIEW_A, b=VIEW_B, kinds=np.c_[np.arange(SAMPLE_COUNT) % 2, LABELS])
    assert {"kinds[1]", "kinds[2]"} <= set(list_choices(path).labels)
    data = read_source(path, labels="kinds[2]")
    assert_dataset_equal(data, [VIEW_A, VIEW_B], LABELS)
    assert list(data.annotations) == ["kinds[1]"]


@pytest.mark.parametrize("suffix", ["rds", "RData"])
@pytest.mark.parametrize("has_names", [True, False])
def test_r_list_of_matrix_frame_and_factor_is_read(tmp_path, suffix, has_names):
    import rdata

    classes, sample_ids = np.array(["x", "y", "z"])[LABELS], pd.Index(PATIENTS, object)
    view_a = VIEW_A.astype(float)
    view_b = pd.DataFrame(VIEW_B.astype(float), range(1, SAMPLE_COUNT + 1)).add_prefix("b")
    if has_names:  # one view is transposed, and the other has its samples in reverse order
        view_a = pd.DataFrame(view_a.T, pd.Index(GENES, object), sample_ids)
        view_b = view_b.set_axis(sample_ids)[::-1]
    r_list = {"a": view_a, "b": view_b, "class": pd.Categorical(classes), "note": "hi"}
    path = tmp_path / f"study.{suffix}"
    if suffix == "rds":
        rdata.write_rds(path, r_list)
    else:
        rdata.write_rda(path, {"study": r_list})
    if has_names:  # an unnamed factor could be in either sample order
        with pytest.raises(DataError, match="class has no names"):
            read_source(path)
        r_list["class"] = pd.DataFrame({"class": pd.Categorical(classes)}, sample_ids)
        path = tmp_path / "named.rds"
        rdata.write_rds(path, r_list)
    assert_dataset_equal(read_source(path), [VIEW_A, VIEW_B], classes)
