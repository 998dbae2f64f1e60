"""Applying a stored run to a new batch."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import synthetic_data
import viewlab as vl
from helpers import make_blobs, use_home_directory
from viewlab.cli.main import main
from viewlab.datasets.batch_matching import match_training_views
from viewlab.storage.dataset_store import find_stored_dataset

BLOBS = make_blobs(sample_count=360)
FRAMES = {
    name: pd.DataFrame(10 + 3 * view, [f"s{i}" for i in range(360)]).add_prefix(name)
    for name, view in BLOBS.views.items()
}
LABELS = np.array(["ash", "elm", "oak"])[BLOBS.labels]
BATCH, BATCH_LABELS = {name: frame[300:] for name, frame in FRAMES.items()}, LABELS[300:]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """One home directory for the module, so that each model is trained once."""
    with use_home_directory(tmp_path_factory.mktemp("home")) as directory:
        yield directory


def train_run(model="pdmf"):
    data = vl.Dataset({name: frame[:300] for name, frame in FRAMES.items()}, LABELS[:300])
    return vl.train(data, model)


def predict_without_warning(run, data):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return vl.predict(run, data)


@pytest.mark.parametrize("model", ["pdmf", "dua-nets"])
def test_new_samples_are_classified_embedded_and_audited(model):
    run, noisy_view = train_run(model), BATCH["b"].copy()
    noisy_view.iloc[7] += np.random.default_rng(0).normal(0, 100, 20).astype(np.float32)
    batch = BATCH | {"b": noisy_view}
    prediction = predict_without_warning(run.id, batch)
    samples = prediction.samples
    assert samples["sample"].tolist() == list(BATCH["a"].index)
    assert (samples["predicted"] == BATCH_LABELS).mean() > 0.95
    assert samples["confidence"].mean() > 0.9
    flagged = samples.query("problem != 'nothing suspect'")[["sample", "problem", "view"]]
    assert flagged.to_numpy().tolist() == [["s307", "too noisy", "b"]]
    np.testing.assert_array_equal(prediction.embedding, run.model().transform(batch))


def test_views_and_columns_are_matched_by_name():
    run = train_run()
    expected = predict_without_warning(run, BATCH).table().drop(columns="sample")
    wide_table = pd.concat([BATCH["b"], BATCH["a"].iloc[:, ::-1]], axis=1).assign(extra=1.0)
    for batch in (
        {"new": wide_table},
        {"B": BATCH["b"], "march": BATCH["a"]},
        [frame.to_numpy() for frame in BATCH.values()],
    ):
        actual = predict_without_warning(run, batch).table().drop(columns="sample")
        pd.testing.assert_frame_equal(actual, expected)


def test_batch_may_lack_a_view_and_some_features():
    run = train_run()
    prediction = predict_without_warning(run, {"b": BATCH["b"].drop(columns="b3")})
    assert (prediction.samples["predicted"] == BATCH_LABELS).mean() > 0.9
    assert prediction.notes == [
        "b lacks 1 of its 20 features, such as b3. They count as empty cells.",
        "a is absent, and counts as missing.",
    ]
    first_row = {name: frame[:1] for name, frame in BATCH.items()}
    assert len(predict_without_warning(run, first_row).table()) == 1
    with pytest.raises(vl.DataError, match="none of the model's views"):
        vl.predict(run, {"c": BATCH["a"].add_prefix("x")})
    with pytest.raises(vl.DataError, match="a lacks 12 of its 12"):
        vl.predict(run, {"a": BATCH["a"].add_prefix("x")})


def test_ambiguous_view_is_rejected_and_one_hot_features_are_rebuilt():
    genes, batch = ["p", "q"], vl.Dataset({"new": pd.DataFrame({"p": [1.0], "q": [2.0]})})
    with pytest.raises(vl.DataError, match="fits several"):
        match_training_views(batch, {"rna": 2, "protein": 2}, {"rna": genes, "protein": genes})
    batch = replace(batch, annotations={"sex": np.array(["f"], object)})
    matched = match_training_views(batch, {"all": 4}, {"all": ["q", "sex=F", "sex=M", "p"]})
    assert matched.views["all"].tolist() == [[2, 1, 0, 1]]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: (x - x.mean()) / x.std(), "a is already standardised"),
        (lambda x: 1000 * x, "in a, the samples lie far"),
        (lambda x: x + 12 * np.sign(np.arange(12) % 2 - 0.5), "in a, .* lie far"),
        (lambda x: x + 3 * np.sign(np.arange(12) % 2 - 0.5), "in a, .* lie far"),
        (lambda x: x.mean() + 0.1 * (x - x.mean()), "in a, .* vary less"),
    ],
)
def test_covariate_shift_gives_a_warning(transform, message):
    with pytest.warns(UserWarning, match=f"unlike the training data: {message}"):
        vl.predict(train_run(), BATCH | {"a": transform(BATCH["a"])})


def test_verdict_of_a_row_does_not_depend_on_its_batch():
    run, scales = train_run(), np.geomspace(1, 1.6, 60)[:, None]
    batch = BATCH | {"b": BATCH["b"] * scales}
    with warnings.catch_warnings(action="ignore"):
        expected = vl.predict(run, batch).samples
        assert expected["problem"].nunique() > 1
        for rows in (slice(3), slice(20, 21), slice(-12, None)):
            actual = vl.predict(run, {name: frame[rows] for name, frame in batch.items()}).samples
            assert actual["problem"].tolist() == expected["problem"][rows].tolist()
            np.testing.assert_allclose(actual["p"], expected["p"][rows], rtol=0.01)


def test_training_rows_are_neither_flagged_nor_warned_about():
    binary_view = np.random.default_rng(0).random((360, 30)) < 0.03
    data = vl.Dataset({**BLOBS.views, "mutations": binary_view})
    samples = predict_without_warning(vl.train(data, settings={"epochs": 5}), data).samples
    assert set(samples["problem"]) == {"nothing suspect"}


def test_run_of_ten_samples_does_not_audit():
    run = vl.train(BLOBS[:10], settings={"epochs": 5})
    with warnings.catch_warnings(action="ignore"):
        samples = vl.predict(run, {name: 100 * x[10:15] for name, x in BLOBS.views.items()}).samples
    assert set(samples["problem"]) == {"not audited"}
    assert samples["p"].isna().all()


def test_single_class_or_new_subjects_give_no_warning():
    single_class = {name: frame[BATCH_LABELS == "elm"] for name, frame in BATCH.items()}
    assert not predict_without_warning(train_run(), single_class).warning
    run = vl.train(synthetic_data.make_grouped_dataset(), "pdmf", settings={"epochs": 2})
    assert not predict_without_warning(run, synthetic_data.make_grouped_dataset(seed=1)).warning


def test_run_without_labels_audit_or_dataset_gives_a_partial_prediction():
    run = vl.train(replace(BLOBS, labels=None), settings={"evidence": False, "epochs": 5})
    find_stored_dataset(run.spec.fingerprint).delete()
    with pytest.warns(UserWarning, match="could not be compared"):
        samples = vl.predict(run, BLOBS[:5]).samples
    assert samples["predicted"].isna().all()
    assert set(samples["problem"]) == {"not audited"}
    with pytest.raises(vl.RunError, match="not stored"):
        vl.predict(train_run("svm"), BATCH)


def test_command_writes_every_sample_and_prints_its_warning_first(tmp_path, capsys):
    run, output_path = train_run(), tmp_path / "out.csv"
    for name, frame in BATCH.items():
        labelled_frame = frame.assign(label=BATCH_LABELS, diagnosis=BATCH_LABELS[::-1])
        labelled_frame.to_csv(tmp_path / f"{name}.tsv", sep="\t")
    paths = [str(tmp_path / f"{name}.tsv") for name in BATCH]
    assert main(["predict", run.id, *paths, "--out", str(output_path)]) == 0
    assert not capsys.readouterr().err
    table = pd.read_csv(output_path)
    expected_columns = ["sample", "predicted", "confidence", "problem", "view", "p", "dim 1"]
    assert list(table)[:7] == expected_columns
    expected = predict_without_warning(run, BATCH).samples["predicted"]
    assert table["predicted"].tolist() == expected.tolist()
    (BATCH["a"] / 50).to_csv(paths[0], sep="\t")
    assert main(["predict", run.id, paths[0]]) == 0
    assert capsys.readouterr().err.startswith("This batch is unlike the training data")
