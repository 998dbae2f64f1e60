"""The `inspect`, `train`, `audit` and `markers` commands, from input files to printed output."""

import json

import numpy as np
import pandas as pd
import pytest

import viewlab as vl
from apptest_helpers import open_page
from helpers import make_blobs
from synthetic_data import make_grouped_dataset, make_marker_dataset
from viewlab.cli.main import main
from viewlab.corruptions import KINDS
from viewlab.corruptions.row_corruption import RowCorruption
from viewlab.datasets.dataset_import import save_dataset
from viewlab.settings import define_setting


@pytest.fixture
def table_directory(tmp_path):
    """A directory with one CSV file for each view, in shuffled row order, and one of labels."""
    data = make_blobs()
    sample_ids = pd.Index([f"P{index}" for index in range(data.n_samples)], name="id")
    directory = tmp_path / "trial"
    directory.mkdir()
    for name, view in data.views.items():
        table = pd.DataFrame(view, sample_ids).add_prefix(name)
        table.sample(frac=1, random_state=len(name)).to_csv(directory / f"{name}.csv")
    labels = pd.DataFrame({"diagnosis": np.array(["x", "y", "z"])[data.labels]}, sample_ids)
    labels.to_csv(directory / "labels.csv")
    return directory


def test_train_prints_json_and_stores_the_run(capsys):
    command = "train handwritten --noise pixels:1:0.5 --seed 1 --device cpu --json"
    assert main(command.split()) == 0
    output = json.loads(capsys.readouterr().out)
    assert output["device"] == "cpu"
    assert output["metrics"]["sigma_auroc"] >= 0.99
    assert output["metrics"]["kmeans_accuracy"] >= 0.95
    expected = vl.add_noise(vl.load("handwritten"), ["pixels"], 1, 0.5, random_state=1).corrupted
    actual = vl.open_run(output["run"]).result().arrays.corrupted_mask
    np.testing.assert_array_equal(actual, expected)


def test_commands_accept_paths_and_the_run_outlives_the_files(table_directory, capsys):
    assert main(["inspect", str(table_directory)]) == 0
    assert "trial: 180 samples, 2 views, 3 classes" in capsys.readouterr().out
    paths = sorted(table_directory.iterdir())
    options = "--model pdmf --keep b=5 --corrupt missing:a:0.2 --set latent_dim=8 --json"
    assert main(["train", *map(str, paths), *options.split()]) == 0
    run = vl.open_run(json.loads(capsys.readouterr().out)["run"])
    for path in paths:
        path.unlink()
    assert run.result().metrics["accuracy"] > 0.9
    assert [relation.shape for relation in run.result().arrays.relations] == [(12, 8), (5, 8)]
    assert vl.load(run.spec.dataset).n_samples == 180


def test_new_corruption_class_reaches_flags_studies_and_forms(capsys, monkeypatch):
    monkeypatch.setitem(KINDS, "scaled", None)  # so that the kind is unregistered after the test

    class Scaled(RowCorruption):
        """Multiplies the view by a factor."""

        kind = "scaled"
        version = 1
        title = "Scaled view"

        factor: float = define_setting(0.3, "The multiplier.", 0, 10, label="Factor")

        def corrupt_rows(self, target, rng):
            return self.factor * target.view[target.rows]

        def format_title_prefix(self):
            return f"{self.factor:g} times"

    assert main(["corruptions"]) == 0
    assert "--corrupt scaled:VIEW:FRACTION" in capsys.readouterr().out
    corrupt_option = ["--corrupt", "scaled:view-1:0.25:factor=2:rows=test"]
    assert main(["train", "toy", "--model", "pca", *corrupt_option, "--json"]) == 0
    run = vl.open_run(json.loads(capsys.readouterr().out)["run"])
    assert run.spec.corruption_title == "2 times 25% of view-1 (test rows)"
    assert run.result().arrays.corrupted_mask.sum() == 50
    assert main(["study", "toy", *corrupt_option, "--sweep", "factor=0,1,2", "--dry-run"]) == 0
    assert "18 runs" in capsys.readouterr().err

    app = open_page("data", data="toy", kind="scaled", factor="4")
    assert [field.value for field in app.number_input if field.label == "Factor"] == [4]


def test_audit_prints_flagged_samples_and_writes_every_sample(table_directory, tmp_path, capsys):
    assert main(["audit", str(table_directory)]) == 0
    assert capsys.readouterr().out.startswith("Nothing suspect in 180 samples")

    view = pd.read_csv(table_directory / "b.csv", index_col=0)
    view.loc[["P7", "P70"]] = 0
    view.to_csv(table_directory / "b.csv")
    output_path = tmp_path / "audit.csv"
    assert main(["audit", str(table_directory), "--out", str(output_path)]) == 0
    assert "b is too flat in 2" in capsys.readouterr().out
    table = pd.read_csv(output_path)
    assert len(table) == 180
    assert set(table.query("flagged")["sample"]) == set(table["sample"][:2]) == {"P7", "P70"}
    assert main(["audit", str(table_directory), "--out", str(tmp_path / "no" / "such.csv")]) == 2


def test_audit_takes_a_reference_and_writes_duplicates(tmp_path, capsys):
    data, pairs_path = make_blobs(360), tmp_path / "pairs.csv"
    save_dataset(data[180:], "trusted")
    save_dataset(data[np.r_[:179, 7]], "new")
    command = ["audit", "new", "--corrupt", "gain:b:1:gain=0.1"]
    assert main([*command, "--reference", "trusted", "--duplicates", str(pairs_path)]) == 0
    output = capsys.readouterr().out
    assert "flags 180 of the 180 corrupted views" in output
    assert "Near duplicates:" in output
    assert pd.read_csv(pairs_path).to_numpy()[0, :2].tolist() == [7, 179]
    assert main([*command, "--reference", "toy"]) == 2
    assert "reference must have the views" in capsys.readouterr().err


def test_audit_counts_the_injected_corruptions_that_it_detects(capsys):
    assert main(["audit", "toy", "--corrupt", "zeros:all:0.1", "--one-view"]) == 0
    assert "flags 100 of the 100 corrupted views" in capsys.readouterr().out


def test_train_prints_the_requested_clusters(capsys):
    assert main(["train", "toy", "--model", "pca", "--clusters", "4"]) == 0
    assert "The embedding has 4 clusters" in capsys.readouterr().out


def test_train_prints_the_split_the_scaling_and_confidence_intervals(capsys):
    save_dataset(make_grouped_dataset(column="cage"))
    assert main(["train", "visits", "--model", "svm", "--groups", "cage", "--split", "none"]) == 0
    output = capsys.readouterr().out
    for phrase in ("cross-validation by cage", "a, b: robust z-scores", "(95%: ", "than chance"):
        assert phrase in output
    assert main(["study", "visits", "--models", "svm", "--groups", "cage", "--seeds", "1"]) == 0
    assert "cross-validation by cage" in capsys.readouterr().err
    assert main(["train", "visits", "--split", "cage"]) == 2
    assert "must say train or test" in capsys.readouterr().err


def test_markers_prints_a_summary_and_writes_the_table(tmp_path, capsys):
    data, output_path = make_marker_dataset(), tmp_path / "markers.csv"
    save_dataset(data)
    assert main(["markers", "marked", "--out", str(output_path)]) == 0
    assert "of the 400 features tell a class apart" in capsys.readouterr().out
    pd.testing.assert_frame_equal(pd.read_csv(output_path), vl.markers(data), check_dtype=False)
