"""The paired change in accuracy without each modification and each tuned constant of a model."""

import functools
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import viewlab as vl
from benchmarks.audit_cases import load_case, select_available
from benchmarks.common import (
    DATASET_NAMES,
    load_dataset,
    make_noisy_dataset,
    print_table,
    score_kmeans,
    select_rows,
    split_rows,
)
from benchmarks.unseen import DEVELOPMENT_DATASETS, HELD_OUT_DATASETS
from viewlab.analysis.factor_structure import compute_support, match_columns
from viewlab.datasets.toy_problem import make_toy

SEED = 100  # a development seed; the other sections use seeds from 0
CORRUPTED_SEEDS, PLANTED_SEEDS = range(100, 103), range(100, 106)
MAX_SAMPLES = 1000

# A setting is restored to the paper's value, and a constant, named by its module, to a neutral one.
DUA_NETS_SETTINGS = ["uncertainty", "evidence", "floor", "prior_weight", "jitter", "sphere"]
DUA_NETS_SETTINGS += ["start", "scaling", "balance"]
DUA_NETS_CONSTANTS = {
    "view_weighting.BALANCE_POWER": 1.0,
    "spectral_embedding.WHITENING_POWER": 0.0,
    "spectral_embedding.AGREEMENT_POWER": 0.0,
    "spectral_embedding.VIEW_WIDTH_POWER": 0.0,
    "spectral_embedding.SMOOTHING_STEP_COUNT": 0,
    "training.REFRESH_FRACTIONS": (),
    "anchors.HUB_PENALTY": 0.0,
    "anchors.RELIABILITY_BONUS": 0.0,
}
PDMF_SETTINGS = ["kernel", "fusion", "view_dropout", "screen_views", "firm_guidance"]
PDMF_SETTINGS += ["relative_sparsity", "near_misses", "scaling", "emphasis", "jitter"]
PDMF_SETTINGS += ["label_smoothing", "weight_decay"]
PDMF_CONSTANTS = {
    "kernel_branch.SHARPNESS": 1.0,
    "kernel_branch.RIDGE_PENALTY": 1.0,
    "proximal_steps.NONNEGATIVE_SPARSITY_START": 0.0,
}

# The audit's view weights would mask part of the constants' effect on corrupted test rows.
make_pdmf = functools.partial(vl.PDMF, evidence=False, doubt_labels=False, calibrate=False)

type Scores = dict[str, dict[str, list[float]]]  # group -> case -> a score for each seed


def report_ablations() -> None:
    """Print the mean change in accuracy of each ablation, with its standard error."""
    columns = ["ablation", "clean", "corrupted"]
    ablations = {name: vl.DUANets.PAPER_SETTINGS[name] for name in DUA_NETS_SETTINGS}
    rows = _iterate_rows("dua_nets", score_dua_nets, ablations | DUA_NETS_CONSTANTS)
    print_table("DUA-Nets: change in k-means accuracy", [*columns, "worst case"], rows)
    ablations = {name: vl.PDMF.PAPER_SETTINGS[name] for name in PDMF_SETTINGS}
    rows = _iterate_rows("pdmf", score_pdmf, ablations | PDMF_CONSTANTS)
    print_table("PDMF: change in test accuracy", [*columns, "planted", "worst case"], rows)


@functools.cache
def _load_datasets() -> dict[str, vl.Dataset]:
    """Return the twenty datasets, with at most `MAX_SAMPLES` rows of each."""
    datasets = {}
    for name in select_available([*DATASET_NAMES, *DEVELOPMENT_DATASETS, *HELD_OUT_DATASETS]):
        data = load_case(name)
        datasets[name] = data[np.random.default_rng(0).permutation(len(data))[:MAX_SAMPLES]]
    return datasets


def score_dua_nets(**settings: Any) -> Scores:
    """Return the k-means accuracies of DUA-Nets, on clean and on corrupted datasets."""

    def score_seeds(
        make_dataset: Callable[[int], vl.Dataset], seeds: range = CORRUPTED_SEEDS
    ) -> list[float]:
        accuracies = []
        for seed in seeds:
            data = make_dataset(seed)
            embedding = vl.DUANets(random_state=seed, **settings).fit(data).embedding_
            accuracies.append(score_kmeans(embedding, data, seed))
        return accuracies

    def make_noise_view_dataset(seed: int) -> vl.Dataset:
        noise_view = vl.Corruption(kind="noise-view", width=5, seed=seed)
        return vl.corrupt(load_dataset("leaves"), [noise_view])

    corrupted_scores = {
        f"{name} at noise {strength}": score_seeds(
            functools.partial(make_noisy_dataset, name, strength)
        )
        for name in ("cub", "handwritten")
        for strength in (2, 10)
    }
    corrupted_scores["leaves and a noise view"] = score_seeds(make_noise_view_dataset)
    clean_scores = {
        name: score_seeds(lambda seed, data=data: data, range(SEED, SEED + 1))
        for name, data in _load_datasets().items()
    }
    return {"clean": clean_scores, "corrupted": corrupted_scores}


def score_pdmf(**settings: Any) -> Scores:
    """Return PDMF's test accuracies on clean and corrupted rows, and its planted-answer scores."""
    clean_scores, corrupted_scores = {}, {}
    for name, data in _load_datasets().items():
        train_rows, test_rows = split_rows(data, SEED)
        model = make_pdmf(random_state=SEED, **settings).fit(*select_rows(data, train_rows))
        clean_scores[name] = [model.score(*select_rows(data, test_rows))]
        kinds: dict[str, dict[str, Any]] = {"noise": {"strength": 3}, "missing": {}}
        for kind, fields in list(kinds.items())[: len(data.views)]:  # a sole view cannot be missing
            corruption = vl.Corruption(kind=kind, views=[*data.views][:1], fraction=0.5, **fields)
            corrupted_rows = select_rows(vl.corrupt(data, [corruption]), test_rows)
            corrupted_scores[f"{name}, {kind}"] = [model.score(*corrupted_rows)]
    planted_scores = {
        "the toy": [_score_toy_recovery(seed, settings) for seed in PLANTED_SEEDS],
        "private factors": [_score_private_factors(seed, settings) for seed in PLANTED_SEEDS],
        "one informative feature": [
            _score_single_feature(seed, settings) for seed in PLANTED_SEEDS
        ],
    }
    return {"clean": clean_scores, "corrupted": corrupted_scores, "planted": planted_scores}


def _score_toy_recovery(seed: int, settings: dict[str, Any]) -> float:
    """Return the fraction of W's columns with the true support, times their mean cosine."""
    toy = make_toy(seed % 4)
    model = make_pdmf(
        latent_dim=6, decoder="linear", nonnegative=True, random_state=seed, **settings
    )
    model.fit(*select_rows(toy, split_rows(toy, seed)[0]))
    matched_columns, cosines = match_columns(model.relations_, toy.true_relations)
    true_support = np.stack([relation.any(axis=0) for relation in toy.true_relations])
    has_true_support = ((model.strength_[:, matched_columns] > 0) == true_support).all(axis=0)
    return float(has_true_support.mean() * cosines.mean())


def _score_private_factors(seed: int, settings: dict[str, Any]) -> float:
    """Return 1 minus the relative error in the count of four private factors of equal variance."""
    rng = np.random.default_rng(seed)
    labels, z = np.arange(900) % 3, rng.standard_normal((900, 7))
    z[:, :3] += 1.5 * np.eye(3)[labels]
    views = [
        z[:, factors] @ rng.standard_normal((5, 30)) + 0.5 * rng.standard_normal((900, 30))
        for factors in ([0, 1, 2, 3, 4], [0, 1, 2, 5, 6])
    ]
    model = make_pdmf(latent_dim=7, random_state=seed, **settings).fit(views, labels)
    private_count = int((compute_support(model.strength_).sum(axis=0) == 1).sum())
    return 1 - abs(private_count - 4) / 4


def _score_single_feature(seed: int, settings: dict[str, Any]) -> float:
    """Return the test accuracy when one feature in 1,000 separates the classes."""
    y = np.arange(600) % 2
    x = np.random.default_rng(seed).standard_normal((600, 1000))
    x[:, 0] += 4 * y
    model = make_pdmf(random_state=seed, **settings).fit([x[:450]], y[:450])
    return model.score([x[450:]], y[450:])


def _score_with_override(
    package: str, score_model: Callable[..., Scores], override: tuple[str, Any] | None
) -> Scores:
    """Call `score_model` on one thread, with the setting or constant in `override`."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        if override is None:
            return score_model()
        name, value = override
        if "." not in name:
            return score_model(**{name: value})
        with patch(f"viewlab.models.{package}.{name}", value):
            return score_model()


def _iterate_rows(
    package: str, score_model: Callable[..., Scores], neutral_values: dict[str, Any]
) -> Iterator[list[str]]:
    evaluate_override = functools.partial(_score_with_override, package, score_model)
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.imap(evaluate_override, [None, *neutral_values.items()])
        default_scores = next(results)
        for (name, value), scores in zip(neutral_values.items(), results, strict=True):
            yield [
                f"`{name.rpartition('.')[2]}={value!r}`",
                *_format_changes(scores, default_scores),
            ]


def _format_changes(scores: Scores, default_scores: Scores) -> list[str]:
    """Format each group's mean change in percentage points, and the case with the largest loss."""
    cells, case_changes = [], [(0.0, "none")]
    for group, cases in scores.items():
        # (cases, seeds)
        changes = 100 * np.subtract(list(cases.values()), list(default_scores[group].values()))
        standard_error = changes.std(ddof=1) / np.sqrt(changes.size)
        cells.append(f"{changes.mean():+.1f} ± {standard_error:.1f}")
        case_changes.extend(zip(changes.mean(axis=1), cases, strict=True))
    worst_change, worst_case = min(case_changes)
    return [*cells, f"{worst_change:+.1f} ({worst_case})"]
