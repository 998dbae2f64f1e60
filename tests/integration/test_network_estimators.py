"""The contract of DUANets and PDMF: reproducibility, input handling, progress and failures."""

import functools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from torch.utils._python_dispatch import TorchDispatchMode

import viewlab as vl
from helpers import make_blobs, select_rows
from synthetic_data import make_paired_dataset
from viewlab.models.dua_nets import anchors
from viewlab.nn.trainer import Trainer

DATA = make_blobs()
VARIANTS = {
    "dua-nets": vl.DUANets(),
    "r-nets": vl.DUANets(uncertainty=None),
    "dua-nets paper": vl.DUANets.paper(hidden=16, warmup_epochs=4),
    "pdmf": vl.PDMF(),
    "pdmf-p": vl.PDMF(ablation="P"),
    "pdmf-f": vl.PDMF(ablation="F"),
    "pdmf mixture": vl.PDMF(nonnegative=True, decoder="linear", latent_dim=4, pretrain_epochs=9),
    "pdmf paper": vl.PDMF.paper(hidden=16, pretrain_epochs=4),
}
# Operators that synchronise with the host or copy from it, which a CUDA graph cannot capture.
HOST_OPERATORS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "lift_fresh"}

for_each_variant = pytest.mark.parametrize("variant", VARIANTS)
for_both_models = pytest.mark.parametrize("variant", ["dua-nets", "pdmf"])


def build_model(variant, **settings):
    defaults = {"epochs": 4, "random_state": 0, "device": "cpu"}
    return clone(VARIANTS[variant]).set_params(**defaults | settings)


def fit_model(variant, views=DATA.views, labels=DATA.labels, **settings):
    return build_model(variant, **settings).fit(views, labels)


@functools.cache
def fit_shared_model(variant):
    """Return a model fitted to `DATA`, which the caller must not modify."""
    return fit_model(variant)


@for_each_variant
def test_seeded_fit_is_reproducible_and_survives_saving_and_pickling(variant, tmp_path):
    model = fit_shared_model(variant)
    expected = model.transform(DATA.views)
    global_rng_state = torch.get_rng_state()
    refitted = clone(model).fit(DATA.views, DATA.labels)
    assert torch.equal(global_rng_state, torch.get_rng_state())

    vl.save_model(model, tmp_path / "model.npz")
    loaded = vl.load_model(tmp_path / "model.npz", "cpu")
    for copy in (refitted, loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(DATA.views), expected)
    assert not np.array_equal(fit_model(variant, random_state=1).transform(DATA.views), expected)


@for_each_variant
def test_embedding_of_a_sample_is_independent_of_its_batch(variant):
    model = fit_shared_model(variant)
    expected = model.transform(DATA.views)[[7]]
    np.testing.assert_allclose(model.transform(select_rows(DATA, [7])), expected, atol=5e-3)


@for_each_variant
def test_training_step_reads_no_tensor_on_the_host(variant, monkeypatch):
    operators = set()
    run_stage = Trainer.run_stage

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operators.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    def run_recorded_stage(trainer, stage, step, *args, **kwargs):
        def run_recorded_step(rows, progress_fraction):
            with OperatorRecorder():
                return step(rows, progress_fraction)

        run_stage(trainer, stage, run_recorded_step, *args, **kwargs)

    monkeypatch.setattr(Trainer, "run_stage", run_recorded_stage)
    # Every step of a stage runs the same operators, so two epochs are enough.
    settings = {"epochs": 2} | ({"pretrain_epochs": 2} if variant.startswith("pdmf") else {})
    for data in (DATA, make_paired_dataset(sample_count=120)):  # PDMF finds contrasts in the second
        fit_model(variant, data.views, data.labels, **settings)
    assert "_fused_adamw_" in operators
    assert not operators & HOST_OPERATORS


@for_both_models
def test_progress_is_reported_and_a_canceled_fit_leaves_the_estimator_unchanged(variant):
    reports = []
    model = build_model(variant, epochs=10).fit(DATA.views, DATA.labels, progress=reports.append)
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    total_losses = list(model.history_.values())[-1]["total"]
    assert total_losses[-1] < total_losses[0]

    def cancel_fit(progress):
        raise vl.Cancelled

    expected = model.transform(DATA.views)
    unfitted = build_model(variant)
    for estimator in (model, unfitted):
        with pytest.raises(vl.Cancelled):
            estimator.fit({"other": DATA.views["a"]}, DATA.labels, progress=cancel_fit)
    np.testing.assert_array_equal(model.transform(DATA.views), expected)
    with pytest.raises(NotFittedError):
        unfitted.transform(DATA.views)


@for_both_models
def test_views_and_features_are_matched_by_name(variant):
    frames = {name: pd.DataFrame(view).add_prefix("f") for name, view in DATA.views.items()}
    model = fit_model(variant, frames)
    reordered = {"b": frames["b"].iloc[:, ::-1], "a": frames["a"]}
    np.testing.assert_array_equal(
        model.transform(reordered), model.transform(list(DATA.views.values()))
    )
    missing_view = np.full_like(DATA.views["b"], np.nan)
    np.testing.assert_array_equal(
        model.transform({"a": frames["a"]}), model.transform([frames["a"], missing_view])
    )
    for views, message in [
        ({"c": frames["a"]}, "no view 'c'"),
        ([frames["a"]], "fitted on 2 views, not 1"),
        ({"a": DATA.views["b"]}, "had 12 features in training, not 20"),
        ({"a": frames["a"].iloc[:, 1:]}, "lacks its training feature 'f0'"),
        (DATA.views["a"], "dict or a list"),
    ]:
        with pytest.raises(vl.DataError, match=message):
            model.transform(views)


def make_edge_case_views(case):
    """Return the two views of `DATA`, modified as `case` requires."""
    a, b = (view.copy() for view in DATA.views.values())
    if case in ("huge values", "tiny values"):
        scale = np.float32(1e30 if case == "huge values" else 1e-30)
        a, b = a * scale, b * scale
    elif case == "mixed units":
        large_feature = 1e9 * (np.arange(180, dtype=np.float32) % 7)[:, None]
        a, b = a * np.float32(1e-6), np.hstack([b * np.float32(1e-6), large_feature])
    elif case == "constant features":
        a[:, :5], b[:, 3] = 0.1, np.nan
    elif case == "constant view":
        a[:] = 3
    elif case == "missing views":
        a[::4], b[1::4] = np.nan, np.nan
    elif case == "missing values":
        b[np.random.default_rng(0).random(b.shape) < 0.2] = np.nan
    return a, b


@for_both_models
@pytest.mark.parametrize(
    "case",
    [
        "huge values",
        "tiny values",
        "mixed units",
        "constant features",
        "constant view",
        "missing views",
        "missing values",
        "minibatches",
        "few anchors",
    ],
)
def test_new_samples_are_embedded_near_their_class_in_edge_cases(variant, case, monkeypatch):
    a, b = make_edge_case_views(case)
    if case == "few anchors":
        monkeypatch.setattr(anchors, "MAX_ANCHORS", 40)
    train_views, test_views = [a[:120], b[:120]], [a[120:], b[120:]]
    batch_size = 50 if case == "minibatches" else 0
    model = fit_model(variant, train_views, DATA.labels[:120], epochs=15, batch_size=batch_size)
    embedding = model.embedding_ if variant == "dua-nets" else model.transform(train_views)
    knn = KNeighborsClassifier(3).fit(embedding, DATA.labels[:120])
    assert knn.score(model.transform(test_views), DATA.labels[120:]) > 0.93
    if variant == "dua-nets" and case == "missing views":
        missing_mask = np.isnan([a[:120, 0], b[:120, 0]]).T
        np.testing.assert_array_equal(np.isnan(model.uncertainty_), missing_mask)


@for_both_models
def test_log1p_and_feature_selection_are_fitted_on_the_training_rows(variant):
    counts = np.expm1(np.abs(DATA.views["a"]) * np.r_[[0.5] * 4, [0.001] * 8]).astype(np.float32)
    model = fit_model(variant, {"a": counts}, log1p=["a"], most_variable={"a": 4})
    reference = fit_model(variant, {"a": np.log1p(counts[:, :4])})
    counts[:, 8] = 1e6 * np.arange(180)  # the most variable feature, but only after the fit
    np.testing.assert_array_equal(
        model.transform([counts]), reference.transform([np.log1p(counts[:, :4])])
    )


@pytest.mark.parametrize("uncertainty", ["residual", "network", None])
def test_diverging_loss_raises_a_training_error(uncertainty):
    settings = {"learning_rate": 10, "latent_rate": 10, "sphere": False, "depth": 4, "epochs": 20}
    with pytest.raises(vl.TrainingError, match=r"diverged.*learning rates"):
        fit_model("dua-nets", uncertainty=uncertainty, balance=False, **settings)


@for_both_models
def test_out_of_memory_error_retries_with_smaller_batches_and_then_fails(variant, monkeypatch):
    run_stage = Trainer.run_stage
    batch_sizes = []
    max_batch_size = 30

    def run_stage_with_limited_memory(trainer, stage, step, batches, *args, **kwargs):
        batch_sizes.append(batches.batch_size)
        if batches.batch_size > max_batch_size:
            raise torch.OutOfMemoryError
        run_stage(trainer, stage, step, batches, *args, **kwargs)

    monkeypatch.setattr(Trainer, "run_stage", run_stage_with_limited_memory)
    fit_model(variant, epochs=1, **({"pretrain_epochs": 1} if variant == "pdmf" else {}))
    assert batch_sizes[0] > max_batch_size >= batch_sizes[-1]

    max_batch_size = 0
    with pytest.raises(vl.TrainingError, match="ran out of memory"):
        fit_model(variant)


@given(
    variant=st.sampled_from(list(VARIANTS)),
    sample_count=st.integers(1, 14),
    widths=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    scale=st.sampled_from([1e-40, 1e-20, 1.0, 1e20, 1e36]),
    case=st.sampled_from(
        ["none", "duplicates", "empty sample", "singleton class", "non-negative", "unlabelled"]
    ),
)
def test_tiny_degenerate_data_gives_finite_results_or_a_data_error(
    variant, sample_count, widths, scale, case
):
    data = make_blobs(sample_count=sample_count, widths=widths, class_count=2)
    views = [view * np.float32(scale) for view in data.views.values()]
    for view in views:
        if case == "duplicates":
            view[1:] = view[-1]
        elif case == "empty sample":
            view[0] = np.nan
        elif case == "non-negative":
            view[:] = view.clip(0)
    labels = data.labels.astype(float)
    labels[0] = {"singleton class": 7, "unlabelled": np.nan}.get(case, 0)
    try:
        model = fit_model(variant, views, labels, epochs=3)
    except vl.DataError:
        assert sample_count <= 3 or case == "non-negative"
        return
    outputs = [model.transform(views)]
    if variant.startswith("pdmf"):
        outputs.append(model.predict_proba(views))
    else:
        outputs += [model.embedding_, model.uncertainty_[1:]]
    assert all(np.isfinite(output).all() for output in outputs)


@for_each_variant
def test_constants_are_saved_with_the_model(variant, tmp_path):
    model = pickle.loads(pickle.dumps(fit_shared_model(variant)))
    model.network_.constants = replace(model.network_.constants, step_count=3)
    vl.save_model(model, tmp_path / "model.npz")
    assert vl.load_model(tmp_path / "model.npz").network_.constants == model.network_.constants
