"""Custom estimators in runs, in studies and on the command line."""

import json
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import viewlab as vl
from custom_estimators import (
    Centroids,
    FailingClassifier,
    Linear,
    Residuals,
    concatenate_views,
    replace_in_file,
    unload_lab_package,
    write_lab_package,
)
from helpers import make_blobs
from viewlab.cli.main import main
from viewlab.models.baselines import ConcatenatedPCA
from viewlab.models.custom import discovery
from viewlab.models.protocols import Output
from viewlab.reporting.run_text import format_training_script
from viewlab.studies.definition import Study
from viewlab.studies.planning import plan_study

RECORDED_INPUTS = []


class RecordingClassifier(Linear):
    """Records the view `a` that `fit` receives, and then overwrites it."""

    def fit(self, views, y):
        RECORDED_INPUTS.append(views["a"].copy())
        super().fit(views, y)
        views["a"][:] = 0
        return self


@pytest.fixture
def lab_directory(tmp_path, monkeypatch):
    """The package `lab`, in the working directory but not on `sys.path`."""
    directory = write_lab_package(tmp_path / "code")
    monkeypatch.chdir(directory.parent)
    monkeypatch.setattr(sys, "path", list(sys.path))  # importing a model appends to it
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield directory
    unload_lab_package()


def load_first_embedding_value(run_id):
    return vl.open_run(run_id).result().arrays["embedding"][0, 0]


def run_study(data, models):
    return vl.study(datasets=[data], models=models, seeds=1, workers=1, progress=False)


def test_estimator_receives_only_labeled_training_rows_and_scores_as_it_does_standalone():
    blobs = make_blobs(sample_count=240, widths=(2, 1), class_count=6)
    data = vl.Dataset(blobs.views, np.where(np.arange(240) % 5, blobs.labels, np.nan))
    fingerprint = data.fingerprint
    RECORDED_INPUTS.clear()
    run = vl.train(data, model=RecordingClassifier(C=0.5))
    result = run.result()
    train_mask = (result.arrays["roles"] == 0) & data.labeled_mask
    test_mask = result.arrays["tested"]
    standalone = Linear(C=0.5).fit(data.views[train_mask], data.labels[train_mask])
    expected_accuracy = standalone.score(data.views[test_mask], data.labels[test_mask])
    assert result.metrics["accuracy"] == expected_accuracy < 1
    np.testing.assert_allclose(
        result.arrays["probabilities"], standalone.predict_proba(data.views), atol=1e-4
    )
    assert vl.train(data, model=RecordingClassifier(C=0.5)).id == run.id
    (recorded_view,) = RECORDED_INPUTS
    np.testing.assert_array_equal(recorded_view, data.views["a"][train_mask])
    assert vl.Dataset(data.views, data.labels).fingerprint == fingerprint
    assert result.outputs == {Output.PREDICTIONS, Output.PROBABILITIES}
    assert list(result.tables()) == ["samples", "scores", "confusion"]
    with pytest.raises(vl.RunError, match="not stored"):
        run.model()


def test_instance_import_path_and_training_script_have_the_same_run_id(data):
    run = vl.train(data, Linear(C=0.5))
    assert vl.train(data, "custom_estimators:Linear", settings={"C": 0.5}).id == run.id
    assert vl.train(data, Linear, settings={"C": 0.25}).id != run.id
    exec(format_training_script(run.spec), namespace := {})
    assert namespace["run"].id == run.id


@pytest.mark.parametrize(
    ("estimator", "name", "fields"),
    [
        (vl.PDMF(latent_dim=8), "pdmf", {"settings": {"latent_dim": 8}}),
        (vl.DUANets(uncertainty=None, random_state=3), "r-nets", {"seed": 3}),
        (
            vl.PDMF.paper(ablation="F", epochs=1, log1p=["a"]),
            "pdmf-f",
            {"preset": "paper", "settings": {"epochs": 1}, "log1p": ["a"]},
        ),
    ],
)
def test_builtin_estimator_has_the_run_id_of_its_registry_entry(estimator, name, fields):
    data = make_blobs(sample_count=30)
    assert vl.train(data, estimator).id == vl.train(data, name, **fields).id


def test_subclass_of_a_builtin_estimator_has_its_scores_but_another_run_id(data):
    class DUANetsSubclass(vl.DUANets):
        pass

    corruptions = [vl.Corruption(views=["b"], strength=3)]
    subclass_run = vl.train(data, DUANetsSubclass(epochs=3), corruptions=corruptions)
    builtin_run = vl.train(data, "dua-nets", settings={"epochs": 3}, corruptions=corruptions)
    assert subclass_run.id != builtin_run.id
    assert subclass_run.result().metrics == builtin_run.result().metrics


def test_pipeline_is_trained_and_accepts_nested_settings(data):
    pipeline = make_pipeline(vl.DUANets(epochs=10), LogisticRegression())
    assert vl.train(data, pipeline).result().metrics["accuracy"] > 0.85
    regularized_run = vl.train(data, pipeline, settings={"logisticregression__C": 1e-9})
    assert regularized_run.result().arrays["confidence"].max() < 0.4


def test_class_without_get_params_is_trained(data):
    assert vl.train(data, Centroids()).result().metrics["accuracy"] > 0.85


def test_clusterer_receives_no_labels_and_is_scored_as_an_embedding(data):
    class Clusterer(ClusterMixin, BaseEstimator):
        def fit(self, views, y=None):
            assert y is None
            self.kmeans_ = KMeans(3, n_init=5, random_state=0).fit(concatenate_views(views))
            return self

        def predict(self, views):
            return self.kmeans_.predict(concatenate_views(views))

    assert vl.train(data, Clusterer()).result().metrics["nmi"] > 0.85


def test_uncertainty_and_relations_are_stored_and_scored(data):
    corruptions = [vl.Corruption(views=["b"], strength=3, fraction=0.2)]
    result = vl.train(data, Residuals(), corruptions=corruptions).result()
    assert result.pages == ["relations", "uncertainty", "embeddings"]
    assert result.metrics["sigma_auroc"] > 0.99
    assert [matrix.shape for matrix in result.arrays.relations] == [(12, 3), (20, 3)]


def test_view_strength_is_invariant_to_the_units_of_the_view(data):
    rescaled = vl.Dataset({"metres": data.views["a"], "millimetres": 1000 * data.views["a"]})
    strengths = vl.train(rescaled, Residuals()).result().arrays.view_strengths
    np.testing.assert_allclose(strengths[0], strengths[1], rtol=1e-2)


def test_non_importable_class_with_private_parameters_keeps_its_state(data):
    namespace = {"np": np}
    exec(
        """class Constant:
            def __init__(self, value=0): self._value = value
            def fit(self, views): pass
            def transform(self, views): return np.full(len(views["a"]), self._value)""",
        namespace,
    )
    study = run_study(data, [namespace["Constant"](), namespace["Constant"](7)])
    assert [load_first_embedding_value(point["run"]) for point in study.points] == [0, 7]


@pytest.mark.parametrize(("random_state", "expected"), [(None, 4), (9, 9)])
def test_random_state_defaults_to_the_seed_of_the_run(data, random_state, expected):
    class SeedEmbedder(BaseEstimator):
        def __init__(self, random_state=None):
            self.random_state = random_state

        def fit(self, views):
            return self

        def transform(self, views):
            return np.full((len(views["a"]), 1), self.random_state)

    run = vl.train(data, SeedEmbedder(random_state), seed=4)
    assert load_first_embedding_value(run.id) == expected


def test_missing_views_are_imputed_only_if_scaling_is_requested(data):
    corruptions = [vl.Corruption(kind="missing", views=["a"], fraction=0.1)]
    with pytest.raises(vl.TrainingError, match=r"(?s)Linear raised ValueError.*scaling=adaptive"):
        vl.train(data, Linear(), corruptions=corruptions)
    scaled_run = vl.train(data, Linear(), corruptions=corruptions, settings={"scaling": "adaptive"})
    pipeline_run = vl.train(data, make_pipeline(vl.Scaler(), Linear()), corruptions=corruptions)
    np.testing.assert_allclose(
        scaled_run.result().arrays["confidence"], pipeline_run.result().arrays["confidence"]
    )


@pytest.mark.parametrize(
    ("method", "make_output", "message"),
    [
        ("predict", lambda n: np.zeros(n - 1), "one label for each of 180 samples"),
        ("predict", lambda n: np.full(n, 0.5), "returned 0.5, which is not among the labels"),
        ("transform", lambda n: np.full((n, 2), np.nan), "returned NaN"),
        ("transform", lambda n: np.zeros((n, 2, 2)), r"shape \(180, any\)"),
        ("transform", lambda n: sys.exit("aborted"), "raised SystemExit: aborted"),
    ],
)
def test_invalid_output_fails_the_run(data, method, make_output, message):
    methods = {
        "fit": lambda *arguments: None,
        method: lambda self, views: make_output(len(views["a"])),
    }
    with pytest.raises(vl.TrainingError, match=message):
        vl.train(data, type("InvalidEstimator", (), methods)())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("no_such_module:Model", "cannot be imported: ModuleNotFoundError"),
        ("custom_estimators:concatenate_views", "not a class with a method `fit`"),
        ("sklearn.pipeline:Pipeline", "cannot be instantiated without arguments"),
        (type("FitOnly", (), {"fit": print})(), "needs a method `predict` or `transform`"),
        (3, "a name or an estimator"),
    ],
)
def test_invalid_model_is_rejected(data, model, message):
    with pytest.raises(vl.SettingError, match=message):
        vl.train(data, model)


def test_study_sweeps_parameters_and_continues_after_a_failing_model(capsys):
    class LocalClassifier(ClassifierMixin, BaseEstimator):  # a worker cannot import it
        def __init__(self, C=1.0, metric=None):
            self.C, self.metric = C, metric

        def fit(self, views, y):
            print("This output must not corrupt the worker's messages.")
            self.model_ = Linear(self.C).fit(views, y)
            return self

        def predict(self, views):
            return self.model_.predict(views) if self.metric else np.zeros(len(views["a"]))

    expected_warning = "2 runs failed: FailingClassifier raised ValueError: no convergence"
    with pytest.warns(UserWarning, match=expected_warning):
        study = vl.study(
            datasets=[make_blobs(sample_count=160)],
            models=["pca", LocalClassifier(), FailingClassifier()],
            sweep={"C": np.array([1e-9, 1.0]), "metric": [None, (1, 2)]},
            seeds=2,
            workers=1,
        )
    assert "12/12" in capsys.readouterr().err
    table = study.table()
    point_columns = ["dataset", "model", "preset", "C", "model.metric", "seed"]
    assert table.columns.tolist() == [*point_columns, "metric", "value", "run", "split"]
    assert set(table["model"]) == {"pca", "LocalClassifier"}
    means = table.query("metric == 'accuracy'").groupby(["C", "model.metric"])["value"].mean()
    assert means[1.0, "(1, 2)"] > 0.9 > 0.8 > max(means[1e-9, "(1, 2)"], means[1.0, "None"])
    assert not study.outdated
    discovery.registered_models.clear()
    assert vl.open_study(study.id).table().equals(table)
    with pytest.raises(vl.SettingError, match="LocalClassifier was passed as an estimator"):
        plan_study(study.study, download=False)


def test_study_labels_models_with_the_same_name_by_their_settings(data):
    variants = [{"name": "pdmf", "settings": {"latent_dim": width}} for width in (4, 8)]
    study = Study(datasets=["blobs"], models=["pdmf", *variants, "pdmf"], seeds=1)
    plan = plan_study(study, download=False)
    labels = [point["model"] for point in plan.points]
    assert labels == ["pdmf", "pdmf(latent_dim=4)", "pdmf(latent_dim=8)"]
    reloaded_study = Study.from_toml(plan.study.to_toml().encode(), "")
    assert plan_study(reloaded_study, download=False).points == plan.points


def test_ambiguous_axis_applies_to_the_model_unless_a_corruption_has_it(data):
    class ClassifierWithWidth(Linear):
        def __init__(self, C=1.0, width=1):
            self.C, self.width = C, width

    name = vl.train(data, ClassifierWithWidth()).spec.model
    study = Study(datasets=["blobs"], models=[name], sweep={"width": [7]}, seeds=1)
    (spec,) = plan_study(study, download=False).specs.values()
    assert (spec.settings, spec.corruptions) == ({"width": 7}, ())
    corrupted_study = study.replace(corruptions=[{"kind": "noise-view"}])
    (spec,) = plan_study(corrupted_study, download=False).specs.values()
    assert (spec.settings, spec.corruptions[0].width) == ({}, 7)


def test_study_labels_estimators_by_their_differences(data):
    builtin_models = [ConcatenatedPCA(), ConcatenatedPCA(latent_dim=2)]
    pipelines = [make_pipeline(scaler, Linear()) for scaler in (vl.Scaler(), "passthrough")]
    table = run_study(data, [*builtin_models, Linear(), Linear(C=2.0), *pipelines]).table()
    expected = ["pca", "pca(latent_dim=2)", "Linear", "Linear(C=2.0)", "Pipeline", "Pipeline no. 2"]
    assert table["model"].unique().tolist() == expected
    assert table["run"].nunique() == 6


def test_unpicklable_estimator_trains_in_process_but_fails_in_a_study(data):
    lock = threading.Lock()

    class LockingClassifier(Linear):
        def fit(self, views, y):
            with lock:
                return super().fit(views, y)

    assert vl.train(data, LockingClassifier()).is_done
    with pytest.warns(UserWarning, match="LockingClassifier cannot be sent to a worker"):
        run_study(data, [LockingClassifier(C=2.0)])


def test_worker_runs_the_imported_code_and_not_the_edited_file(lab_directory, data):
    assert vl.train(data, "lab.model:Model", seed=1).is_done
    replace_in_file(lab_directory / "tools.py", "return 2", "return 102")
    replace_in_file(lab_directory / "deferred.py", "FOUR = 4", "FOUR = 1004")
    study_before_reload = run_study(data, ["lab.model:Model"])
    unload_lab_package()
    study_after_reload = run_study(data, ["lab.model:Model"])
    assert load_first_embedding_value(study_before_reload.points[0]["run"]) == 31
    assert load_first_embedding_value(study_after_reload.points[0]["run"]) == 1131
    assert vl.open_study(study_before_reload.id).outdated


def test_cli_imports_from_the_working_directory_and_retrains_only_after_an_edit(
    lab_directory, data, capsys
):
    def run_command(*arguments):
        assert main(list(arguments)) == 0
        unload_lab_package()
        discovery.registered_models.clear()
        return capsys.readouterr().out

    def train_model():
        options = ["--model", "lab.model:Model", "--set", "offset=2", "--json"]
        return json.loads(run_command("train", "blobs", *options))["run"]

    study_options = ["--models", "lab.model:Model", "--seeds", "1", "--workers", "1"]
    run_command("study", "blobs", *study_options, "--sweep", "offset=1,2", "--out", "table.csv")
    run_ids = pd.read_csv("table.csv", dtype={"run": str}).groupby("offset")["run"].first()
    assert train_model() == run_ids[2]
    replace_in_file(lab_directory / "deferred.py", "FOUR = 4", "FOUR = 104")
    values = [load_first_embedding_value(run_id) for run_id in [*run_ids, train_model()]]
    assert values == [32, 33, 133]
    assert "lab" not in sys.modules  # opening a run does not import its model


def test_digest_is_the_same_in_another_process(lab_directory, data):
    script = (
        "from lab.model import Model\n"
        "from viewlab.models.custom.fingerprint import Fingerprint\n"
        "print(Fingerprint(Model()).digest)"
    )
    digest = subprocess.check_output([sys.executable, "-B", "-c", script], text=True).strip()
    assert vl.train(data, "lab.model:Model").spec.custom_model.digest == digest
