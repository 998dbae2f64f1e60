"""The base classes and the training loop of the neural baselines.

In the shapes, n is the number of samples, V of views, D of latent dimensions and C of classes.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.models.baselines.settings import GradientDescentSettings
from viewlab.models.estimator import MultiViewClassifierMixin, MultiViewEstimator
from viewlab.models.protocols import Representation
from viewlab.nn import devices
from viewlab.nn.fit_progress import FitCallback
from viewlab.nn.optimizers import STANDARD_BETAS, FusedAdamW
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.feature_schema import ViewsLike
from viewlab.preprocessing.label_encoding import encode_labels

MAX_BATCH_SIZE = 200
LEARNING_RATE = 0.003


@dataclass
class ViewBatch:
    """The views of n samples, on the network's device."""

    views: list[Tensor]  # each (n, d_v): scaled, with missing values imputed with the mean
    presence: Tensor  # (V, n, 1): 1 where the sample has the view, and otherwise 0

    def __len__(self) -> int:
        return self.presence.shape[1]

    def __getitem__(self, rows: Tensor) -> "ViewBatch":
        return ViewBatch([x[rows] for x in self.views], self.presence[:, rows])

    def apply_networks(self, networks: Iterable[nn.Module]) -> Tensor:
        """Apply the v-th of `networks` to view v, and stack the outputs to (V, n, …)."""
        return torch.stack([network(x) for network, x in zip(networks, self.views, strict=True)])

    def average_views(self, values: Tensor) -> Tensor:
        """Return the mean of `values`, of shape (V, n, …), over each sample's present views."""
        return (values * self.presence).sum(0) / self.presence.sum(0).clamp(min=1)


def build_mlp(input_width: int, output_width: int, hidden_width: int = 256) -> nn.Module:
    """Return a perceptron with one hidden ReLU layer."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, output_width)
    )


@contextlib.contextmanager
def seed_global_rng(seed: int) -> Iterator[None]:
    """Seed torch's global generator, which initialises layers, and restore its state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def train_network(
    trainer: Trainer,
    stage: str,
    parameters: Iterable[Tensor],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    sample_count: int,
    epochs: int,
) -> None:
    """Minimise `compute_loss(rows, progress_fraction)` with Adam, over batches of row indices."""
    optimizer = FusedAdamW([(parameters, LEARNING_RATE, 0.0)], STANDARD_BETAS)

    def train_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        loss = compute_loss(rows, progress_fraction)
        optimizer.step(loss, torch.ones_like(progress_fraction))
        return {"total": loss}

    trainer.run_stage(stage, train_step, trainer.plan_batches(sample_count, MAX_BATCH_SIZE, epochs))


def compute_cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Return the (…, n, 1) cross-entropy of (…, n, C) `logits` and (n,) class indices `y`."""
    return -logits.log_softmax(-1).take_along_dim(y[:, None].expand(*logits.shape[:-1], 1), -1)


class NetworkBaseline(GradientDescentSettings, MultiViewEstimator):
    """A baseline that trains a network.

    A subclass implements `_build_network`, `_compute_loss` and `_compute_embedding`.
    """

    network_: Any

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        raise NotImplementedError

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        """Return the scalar loss of `batch`, whose indices in the training set are `rows`."""
        raise NotImplementedError

    def _compute_embedding(self, batch: ViewBatch) -> Tensor:
        raise NotImplementedError

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        device = devices.resolve_device(self.device)
        self.device_ = str(device)
        self._fit_scaler(views, self.scaling)
        training_set = self._prepare_training_set(views, y)
        trainer = Trainer(device, self.seed_, progress, use_cuda_graphs=False)
        with seed_global_rng(self.seed_):
            self.network_ = self._build_network(training_set).to(device)

        def compute_loss(rows: Tensor, progress_fraction: Tensor) -> Tensor:
            return self._compute_loss(training_set[rows], rows, progress_fraction)

        parameters = self.network_.parameters()
        train_network(trainer, "training", parameters, compute_loss, len(training_set), self.epochs)
        self.network_.eval().requires_grad_(False)
        self.history_ = trainer.history

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        return self._compute_embedding(self._make_batch(views)).cpu().numpy()

    def _prepare_training_set(self, views: list[np.ndarray], y: Any) -> ViewBatch:
        return self._make_batch(views)

    def _make_batch(self, views: list[np.ndarray]) -> ViewBatch:
        scaled_views = self.scaler_.transform_arrays(views)
        tensors = [torch.from_numpy(x).to(self.device_) for x in scaled_views]
        presence_mask = np.stack([matrix_ops.compute_presence_mask(view) for view in views])
        return ViewBatch(tensors, torch.from_numpy(presence_mask)[..., None].to(tensors[0]))


class ClassifierOutput(NamedTuple):
    embedding: Tensor  # (n, D)
    probabilities: Tensor  # (n, C)
    uncertainty: Tensor | None = None  # (V, n, 1)


class NetworkClassifier(MultiViewClassifierMixin, NetworkBaseline):
    """A classifier that trains a network on the labelled rows.

    A subclass implements `_build_network`, `_compute_loss` and `_classify_batch`.

    Attributes
    ----------
    class_codes_ : Tensor of shape (n,)
        The class index of each labelled training row.
    """

    def _classify_batch(self, batch: ViewBatch) -> ClassifierOutput:
        raise NotImplementedError

    def predict_proba(self, views: ViewsLike) -> np.ndarray:
        """Return the (n, C) probabilities of `classes_` for the samples in `views`."""
        batch = self._make_batch(self._read_views(views))
        return self._classify_batch(batch).probabilities.cpu().numpy()

    def compute_representation(self, data: Dataset, fit_mask: np.ndarray) -> Representation:
        batch = self._make_batch(self._read_views(data))
        embedding, _, uncertainty = self._classify_batch(batch)
        if uncertainty is None:
            return Representation(embedding.cpu().numpy())
        uncertainty = uncertainty.where(batch.presence > 0, torch.nan)[..., 0].T
        return Representation(embedding.cpu().numpy(), uncertainty.cpu().numpy())

    def _prepare_training_set(self, views: list[np.ndarray], y: Any) -> ViewBatch:
        class_codes, self.classes_ = encode_labels(y, self.schema_.n_samples, type(self).__name__)
        is_labeled = class_codes >= 0
        self.class_codes_ = torch.tensor(class_codes[is_labeled], device=self.device_)
        return self._make_batch([view[is_labeled] for view in views])

    def _compute_embedding(self, batch: ViewBatch) -> Tensor:
        return self._classify_batch(batch).embedding
