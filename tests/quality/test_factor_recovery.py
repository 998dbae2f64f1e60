"""PDMF recovers the true factors of synthetic data and no others, and its runs report them."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from synthetic_data import (
    FACTOR_PATTERNS,
    get_factor_pattern,
    make_factor_dataset,
    make_grouped_dataset,
)
from viewlab.analysis.factor_structure import classify_dimensions, compute_support, match_columns
from viewlab.reporting import relation_charts
from viewlab.reporting.run_text import describe_dimensions

TOY_SETTINGS = {"latent_dim": 6, "decoder": "linear", "nonnegative": True}
SHORT_FINE_TUNING = {"epochs": 2}  # fine-tuning changes neither W nor ẑ
NOISE_GENERATORS = {
    "student-t": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "sparse binary": lambda rng, shape: rng.random(shape) < 0.03,
    "high-variance rows": lambda rng, shape: (
        rng.standard_normal(shape) * (1 + 2 * (np.arange(150) < 40))[:, None]
    ),
}


def fit_pdmf(data, **settings):
    return vl.PDMF(random_state=0, **SHORT_FINE_TUNING | settings).fit(data, data.labels)


def compute_true_support(toy):
    return np.stack([relation.any(axis=0) for relation in toy.true_relations])


@pytest.mark.parametrize("name", FACTOR_PATTERNS)
@pytest.mark.parametrize("seed", range(2))
def test_w_has_exactly_the_true_factors_in_their_views(name, seed):
    pattern = FACTOR_PATTERNS[name]
    model = fit_pdmf(make_factor_dataset(pattern, seed))
    support = np.stack([w.any(axis=0) for w in model.relations_])
    assert get_factor_pattern(support) == get_factor_pattern(model.strength_) == sorted(pattern)
    np.testing.assert_array_equal(
        classify_dimensions(model.scales_) == "shared",
        classify_dimensions(model.strength_) == "shared",
    )


@pytest.mark.parametrize("noise", NOISE_GENERATORS.values(), ids=NOISE_GENERATORS)
def test_non_gaussian_noise_gives_no_factors(noise):
    assert not fit_pdmf(make_factor_dataset([], noise=noise), ablation="P").strength_.any()


def test_factors_do_not_depend_on_the_labels():
    pattern = FACTOR_PATTERNS["shared and private"]
    data = make_factor_dataset(pattern)
    data.views["a"][:, 0] += 6 * data.labels
    model = fit_pdmf(data)
    assert get_factor_pattern(model.strength_) == sorted(pattern)
    assert not model.scales_[1:].any()


def test_duplicated_features_are_shared_factors_without_within_view_structure():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 6))
    duplicates = x[:, :2] + 0.3 * rng.standard_normal((400, 2))
    second_view = np.c_[duplicates, rng.standard_normal((400, 4))]
    model = fit_pdmf(vl.Dataset([x, second_view], np.arange(400) % 2))
    assert get_factor_pattern(model.strength_) == [(0, 1)] * 2


@pytest.mark.parametrize("shared_count", [0, 2])
def test_subject_identity_in_each_view_is_not_a_shared_factor(shared_count):
    data = make_grouped_dataset()
    rng = np.random.default_rng(1)
    z = rng.standard_normal((len(data), shared_count))
    for view in data.views.values():
        view += z @ rng.standard_normal((shared_count, 30))
    strength = vl.train(data, "pdmf", settings=SHORT_FINE_TUNING).result().arrays["strength"]
    assert (classify_dimensions(strength) == "shared").sum() == shared_count


def test_private_factors_of_equal_variance_are_separated():
    rng = np.random.default_rng(0)
    y = np.arange(900) % 3
    z = rng.standard_normal((900, 7))
    z[:, :3] += 1.5 * np.eye(3)[y]
    views = [
        z[:, factors] @ rng.standard_normal((5, 30)) + 0.5 * rng.standard_normal((900, 30))
        for factors in ([0, 1, 2, 3, 4], [0, 1, 2, 5, 6])
    ]
    support = compute_support(fit_pdmf(vl.Dataset(views, y), latent_dim=7).strength_)
    expected = [(False, True)] * 2 + [(True, False)] * 2 + [(True, True)] * 3
    assert sorted(map(tuple, support.T.tolist())) == expected


def test_w_fits_the_data_with_fewer_samples_than_latent_dimensions():
    data = make_blobs(sample_count=30, widths=(200, 20))
    model = fit_pdmf(data, decoder="linear")
    x = data.views["a"] - data.views["a"].mean(axis=0)
    residual_std = np.std(x - model.pretrained_ @ model.relations_[0].T)
    assert residual_std == pytest.approx(0.5, rel=0.25)  # the standard deviation of the noise


@pytest.mark.parametrize("seed", range(3))
def test_toy_relations_and_support_are_recovered(seed):
    toy = vl.load("toy")
    model = vl.PDMF(random_state=seed, **TOY_SETTINGS).fit(toy, toy.labels)
    matched_columns, cosines = match_columns(model.relations_, toy.true_relations)
    assert cosines.mean() >= 0.98
    for estimate in (model.strength_, model.scales_):
        support = compute_support(estimate)[:, matched_columns]
        np.testing.assert_array_equal(support, compute_true_support(toy))
    assert np.std(toy.views["view-1"] - model.pretrained_ @ model.relations_[0].T) < 0.2


def test_guidance_loss_alone_recovers_the_toy_support_in_the_scales():
    """By default γ has the zeros of W by construction. Here only the loss connects them."""
    toy = vl.load("toy")
    true_support = compute_true_support(toy)
    settings = TOY_SETTINGS | {"firm_guidance": False, "guide_weight": 10.0, "anneal": 1.0}

    def compute_support_margin(ablation):
        model = vl.PDMF(ablation=ablation, random_state=0, **settings).fit(toy, toy.labels)
        matched_columns, _ = match_columns(model.relations_, toy.true_relations)
        scales = np.abs(model.scales_[:, matched_columns])
        return scales[true_support].min() - scales[~true_support].max()

    assert compute_support_margin(None) > 0 > compute_support_margin("Ng")


def test_explained_variance_matches_the_true_fractions_and_orders_the_dimensions():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((1500, 3))
    true_fractions = np.array([[0.4, 0.0, 0.1], [0.2, 0.3, 0.0]])
    views = [
        z * np.sqrt(fractions) @ rng.choice([-1, 1], (3, 100))
        + np.sqrt(1 - fractions.sum()) * rng.standard_normal((1500, 100))
        for fractions in true_fractions
    ]
    result = vl.train(vl.Dataset(views, z[:, 0] > 0), "pdmf", settings=SHORT_FINE_TUNING).result()
    table = result.tables()["dimensions"]()
    assert table["kind"][:7:2].tolist() == ["shared", "private", "private", "unused"]
    exported = table["variance explained"].to_numpy().reshape(-1, 2).T[:, :3]
    np.testing.assert_allclose(exported, true_fractions, atol=0.06)
    heatmap = relation_charts.plot_dimension_usage(result).figure.data[0]
    assert list(heatmap.x) == table["dimension"][:6:2].astype(str).tolist()
    np.testing.assert_array_equal(heatmap.z, np.where(true_fractions > 0, exported, np.nan))
    assert "1 is shared by all views (no. 1)" in describe_dimensions(result)


def test_description_reports_no_factors_in_noise_unless_the_model_is_unscreened():
    data = make_factor_dataset([])
    description = describe_dimensions(vl.train(data, "pdmf", settings=SHORT_FINE_TUNING).result())
    assert "none is shared" in description
    assert "No factor stands out" in description
    settings = {"epochs": 1, "pretrain_epochs": 1}
    paper_result = vl.train(data, "pdmf", preset="paper", settings=settings).result()
    assert "no finding about the data" in describe_dimensions(paper_result)


def test_description_reports_recovery_of_the_toy_ground_truth():
    result = vl.train("toy", "pdmf", settings=TOY_SETTINGS | SHORT_FINE_TUNING, seed=4).result()
    assert "The truth is known, and was found" in describe_dimensions(result)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("default", TOY_SETTINGS | {"column_sparsity": 0}),
        ("default", TOY_SETTINGS | {"latent_dim": 4}),
        ("paper", {}),
    ],
    ids=["no sparsity", "too few dimensions", "paper"],
)
def test_description_reports_failure_to_recover_the_toy_ground_truth(preset, settings):
    result = vl.train("toy", "pdmf", preset=preset, settings=SHORT_FINE_TUNING | settings).result()
    assert "The truth is known, and was missed" in describe_dimensions(result)


def test_chart_values_equal_the_exported_tables():
    settings = TOY_SETTINGS | SHORT_FINE_TUNING | {"pretrain_epochs": 40, "kernel": False}
    result = vl.train("toy", "pdmf", settings=settings).result()
    tables = {name: build_table() for name, build_table in result.tables().items()}
    relations = tables["relations"]
    relations = relations.set_index(relations["view"] + ": " + relations["row"])
    for dimension in range(6):
        figure = relation_charts.plot_top_loadings(result, dimension).figure
        expected = relations.loc[list(figure.layout.yaxis.ticktext), f"dim {dimension + 1}"]
        np.testing.assert_array_equal(figure.data[0].x, expected)

    first_view = tables["dimensions"].query("view == 'view-1'")
    traces = relation_charts.plot_scales(result).figure.data[:3]
    for trace, column in zip(traces, ["scale", "guidance", "contribution"], strict=True):
        np.testing.assert_array_equal(np.nan_to_num(trace.y), first_view[column])

    costs = relation_charts.plot_view_costs(result).figure.data[0]
    np.testing.assert_array_equal(costs.x, tables["view costs"]["points lost"])
