"""The runs whose outputs are stored: one for each model and corruption, and each pipeline path."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from scipy.sparse import csr_array

import viewlab as vl

SAMPLE_COUNT = 180


def generate_integers(shape, salt, limit):
    """Return integers in `[-limit, limit]` from a hash, which no library or CPU can change."""
    values = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(1_000_003 * salt)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = values * np.uint64(multiplier)
        values ^= values >> np.uint64(31)
    return (values % np.uint64(2 * limit + 1)).astype(np.int64).reshape(shape) - limit


def build_dataset():
    """Return three overlapping classes in three views. Every value is exact in float32."""
    labels = np.arange(SAMPLE_COUNT) % 3
    latent = generate_integers((SAMPLE_COUNT, 5), 1, 8) + 11 * np.eye(3, 5, dtype=int)[labels]
    views = {
        name: latent @ generate_integers((5, width), 10 + width, 4)
        + generate_integers((SAMPLE_COUNT, width), 50 + width, 16)
        for name, width in {"image": 20, "table": 12, "narrow": 6}.items()
    }
    return vl.Dataset(
        {name: view / 16 for name, view in views.items()},
        labels,
        "golden",
        image_shapes={"image": (4, 5)},
    )


def build_counts():
    """Return the dataset with its `table` view as sparse counts."""
    data = build_dataset()
    counts = np.maximum(0, np.floor(data.views["table"]))
    return vl.Dataset({"image": data.views["image"], "table": csr_array(counts)}, data.labels)


def annotate_dataset(**annotations):
    return replace(build_dataset(), annotations=annotations)


DATASETS = {
    "default": build_dataset,
    "counts": build_counts,
    "small": lambda: build_dataset()[:45],
    "unlabelled": lambda: replace(build_dataset(), labels=None),
    "subjects": lambda: annotate_dataset(subject=np.arange(SAMPLE_COUNT) % 60),
    "fixed-split": lambda: annotate_dataset(
        set=np.where(np.arange(SAMPLE_COUNT) < 130, "train", "test")
    ),
}


def compute_column_signs(vectors):
    """Return the sign of each column's inner product with a fixed, arbitrary direction."""
    direction = torch.arange(1, vectors.shape[-2] + 1).to(vectors).sin()
    return torch.where((direction[:, None] * vectors).sum(-2, keepdim=True) < 0, -1, 1)


@contextlib.contextmanager
def fix_eigenvector_signs():
    """Give eigenvectors and singular vectors a canonical sign.

    LAPACK's choice depends on rounding, and therefore on the CPU. A different sign is a different
    initialisation, after which no tolerance holds.
    """
    original_eigh, original_svd = torch.linalg.eigh, torch.linalg.svd

    def compute_eigh(*arguments, **options):
        values, vectors = result = original_eigh(*arguments, **options)
        return type(result)((values, vectors * compute_column_signs(vectors)))

    def compute_svd(*arguments, **options):
        left, values, right = result = original_svd(*arguments, **options)
        rank = values.shape[-1]
        signs = compute_column_signs(left[..., :rank])
        left[..., :rank] *= signs
        right[..., :rank, :] *= signs.mT
        return result

    with mock.patch.multiple(torch.linalg, eigh=compute_eigh, svd=compute_svd):
        yield


@dataclass(frozen=True)
class Case:
    """A run: the arguments of `vl.train`, with the dataset as a key of `DATASETS`."""

    model: str
    arguments: dict[str, Any] = field(default_factory=dict)
    dataset: str = "default"

    def train(self):
        data = DATASETS[self.dataset]()
        with fix_eigenvector_signs():
            return vl.train(data, self.model, seed=1, device="cpu", **self.arguments)


def build_model_case(model, **settings):
    return Case(model, {"settings": settings, "corruptions": [NOISE]})


def build_corruption_case(kind, **settings):
    corruption = vl.Corruption(kind=kind, seed=2, **settings)
    return Case("late-fusion", {"corruptions": [corruption]})


NOISE = vl.Corruption(views=["table"], strength=3.0, fraction=0.2)
SHORT_PDMF = {"epochs": 6, "pretrain_epochs": 4, "latent_dim": 8}
SHORT_PAPER = {"epochs": 3, "hidden": 16, "latent_dim": 4}

MODEL_CASES = {
    "dua-nets": build_model_case("dua-nets"),
    "r-nets": build_model_case("r-nets", epochs=8, latent_dim=4),
    "pdmf": build_model_case("pdmf"),
    **{
        name: build_model_case(name, **SHORT_PDMF)
        for name in ("pdmf-nz", "pdmf-ng", "pdmf-f", "pdmf-p")
    },
    **{name: build_model_case(name) for name in ("best-view", "noisy-view", "svm", "late-fusion")},
    "kernel-ridge": build_model_case("kernel-ridge"),
    **{
        name: build_model_case(name, latent_dim=3)
        for name in ("pca", "spectral", "cca", "mdcr", "dmf-mvc", "rmsl")
    },
    **{name: build_model_case(name, epochs=3) for name in ("tmc", "ecml", "qmf", "cen")},
    **{
        name: build_model_case(name, epochs=3, latent_dim=3)
        for name in ("dcca", "dccae", "ae2-nets", "dimc")
    },
}
CORRUPTION_CASES = {
    **{
        kind: build_corruption_case(kind, views=["image"], fraction=0.3)
        for kind in (
            *("noise", "correlated-noise", "offset", "zeros", "mean", "gain", "occlusion"),
            *("blur", "missing", "swap", "shuffle"),
        )
    },
    **{
        kind: build_corruption_case(kind, fraction=0.3)
        for kind in ("conflict", "incomplete", "wrong-labels")
    },
    "noise-view": build_corruption_case("noise-view"),
}
PIPELINE_CASES = {
    "dua-nets-paper": Case(
        "dua-nets", {"preset": "paper", "settings": SHORT_PAPER | {"warmup_epochs": 3}}
    ),
    "pdmf-paper": Case(
        "pdmf", {"preset": "paper", "settings": SHORT_PAPER | {"pretrain_epochs": 3}}
    ),
    "label-audit": Case(
        "pdmf",
        {"settings": SHORT_PDMF, "corruptions": [vl.Corruption(kind="wrong-labels", fraction=0.1)]},
    ),
    "test-time-corruption": Case(
        "dua-nets",
        {
            "settings": {"epochs": 8},
            "corruptions": [vl.Corruption(kind="missing", views=["image"], rows="test")],
        },
    ),
    "feature-selection": Case(
        "late-fusion", {"log1p": ["table"], "most_variable": {"image": 9}}, "counts"
    ),
    "view-selection": Case("pca", {"views": ["narrow", "image"], "knn": 7}),
    "robust-scaling": Case("late-fusion", {"settings": {"scaling": "robust"}}),
    "split-fractions": Case("late-fusion", {"test_share": 0.3, "unused_share": 0.2}),
    "cross-validation": Case("late-fusion", dataset="small"),
    "grouped-split": Case("late-fusion", dataset="subjects"),
    "fixed-split": Case("pca", dataset="fixed-split"),
    "unlabelled": Case("pca", dataset="unlabelled"),
}
CASES = {
    **{f"model-{name}": case for name, case in MODEL_CASES.items()},
    **{f"corruption-{kind}": case for kind, case in CORRUPTION_CASES.items()},
    **{f"pipeline-{name}": case for name, case in PIPELINE_CASES.items()},
}
