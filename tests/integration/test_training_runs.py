"""The pipeline from a spec to a stored result."""

from dataclasses import replace

import numpy as np
import pytest

import viewlab as vl
from helpers import INJECTION_STRINGS, make_blobs, make_injection_dataset
from viewlab.reporting.run_text import format_training_script
from viewlab.runs import pipeline

SHORT_PDMF = {"epochs": 5, "pretrain_epochs": 3}


def test_repeated_request_trains_once(data, monkeypatch):
    corruptions = [vl.Corruption(views=["b"], strength=3)]
    first = vl.train(data, corruptions=corruptions)
    monkeypatch.setattr(pipeline, "execute_run", None)
    assert vl.train(data, corruptions=corruptions).result().metrics == first.result().metrics
    assert first.result().metrics["sigma_auroc"] > 0.99


@pytest.mark.parametrize(
    ("model", "settings"),
    [("pdmf", SHORT_PDMF), ("svm", {}), ("best-view", {}), ("dua-nets", {"epochs": 10})],
)
def test_test_rows_do_not_affect_the_model(data, model, settings):
    def embed_training_rows(strength):
        noise = vl.Corruption(strength=strength, fraction=1, rows="test")
        run = vl.train(data, model, settings=settings, corruptions=[noise], most_variable={"b": 10})
        arrays = run.result().arrays
        return arrays["embedding"][arrays["roles"] == 0]

    np.testing.assert_array_equal(embed_training_rows(0), embed_training_rows(50))


def test_small_dataset_is_cross_validated():
    settings = {"epochs": 20, "pretrain_epochs": 3}
    result = vl.train(make_blobs(sample_count=40), "pdmf", settings=settings).result()
    assert result.summary["folds"] == 5
    assert result.compute_confusion_matrix().to_numpy().sum() == 40
    assert result.metrics["accuracy"] == np.mean(result.predictions == result.labels) > 0.85


def test_cross_validation_of_wide_noise_scores_near_chance():
    rng = np.random.default_rng(0)
    data = vl.Dataset({"genes": rng.standard_normal((60, 3000))}, np.arange(60) % 2)
    run = vl.train(data, "pdmf", settings={"epochs": 15}, most_variable={"genes": 500})
    assert run.result().metrics["accuracy"] < 0.72


def test_unlabelled_data_has_sigma_but_no_scores_and_no_pdmf():
    data = replace(make_blobs(), labels=None)
    result = vl.train(data).result()
    assert result.metrics == {}
    assert result.suspects().columns.tolist() == [
        *["sample", "view", "problem", "p", "partner", "flagged", "also flagged"],
        *["cluster", "sigma a", "trust a", "sigma b", "trust b"],
    ]
    with pytest.raises(vl.DataError, match="PDMF needs labels"):
        vl.train(data, "pdmf")


def test_exported_script_and_model_reproduce_the_run(capsys):
    data = make_injection_dataset()
    run = vl.train(
        data,
        "pdmf",
        corruptions=[vl.Corruption(views=[INJECTION_STRINGS[0]], seed=4, rows="train")],
        settings={"latent_dim": 8} | SHORT_PDMF,
        seed=2,
        log1p=[INJECTION_STRINGS[1]],
    )
    expected, script, model = run.result(), format_training_script(run.spec), run.model()
    test_mask = expected.arrays["tested"]
    assert model.predict(data.views)[test_mask].tolist() == list(expected.predictions[test_mask])
    run.delete()
    exec(script, scope := {})
    actual = scope["run"].result()
    assert actual.id == expected.id
    np.testing.assert_array_equal(actual.arrays["embedding"], expected.arrays["embedding"])
    assert str(expected.metrics) in capsys.readouterr().out
