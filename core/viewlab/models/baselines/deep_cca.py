"""The deep CCA baselines: cca-zoo's models and losses, in viewlab's training loop."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from viewlab.errors import SettingError
from viewlab.models.baselines.cca import CCA
from viewlab.models.baselines.network import build_mlp, seed_global_rng
from viewlab.models.baselines.settings import DeepCCASettings
from viewlab.nn import devices
from viewlab.nn.fit_progress import FitCallback
from viewlab.nn.trainer import Trainer

if not find_spec("lightning"):
    raise SettingError("DCCA and DCCAE require viewlab's `deep` extra: pip install lightning")

from cca_zoo import deep

MAX_BATCH_SIZE = 1000
COVARIANCE_RIDGE = 1e-2


@dataclass(kw_only=True, eq=False, repr=False)
class DCCA(DeepCCASettings, CCA):
    """Deep CCA from cca-zoo, summed over the pairs of views and followed by linear CCA.

    Parameters
    ----------
    latent_dim : int, default=16
        The output width of each view's encoder.
    epochs : int, default=50
        The number of passes over the training data.
    """

    def _build_network(self, encoders: list[nn.Module], decoders: list[nn.Module]) -> Any:
        return deep.DMCCA(self.latent_dim, encoders, reg_covar=COVARIANCE_RIDGE)

    def _encode_views(self, views: list[np.ndarray]) -> list[np.ndarray]:
        with torch.no_grad():
            return [z.cpu().numpy() for z in self.network_(self._to_tensors(views))]

    def _to_tensors(self, views: list[np.ndarray]) -> list[Tensor]:
        return [torch.tensor(view, dtype=torch.float32, device=self.device_) for view in views]

    def _fit_encoders(self, views: list[np.ndarray], progress: FitCallback) -> None:
        self.device_ = str(devices.resolve_device(self.device))
        tensors = self._to_tensors(views)

        with seed_global_rng(self.seed_):
            encoders = [build_mlp(view.shape[1], self.latent_dim) for view in views]
            decoders = [build_mlp(self.latent_dim, view.shape[1]) for view in views]
        self.network_ = self._build_network(encoders, decoders).to(self.device_)
        optimizer = self.network_.configure_optimizers()

        def train_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
            optimizer.zero_grad()
            loss = self.network_.loss({"views": [x[rows] for x in tensors]})["objective"]
            loss.backward()
            optimizer.step()
            return {"total": loss}

        trainer = Trainer(torch.device(self.device_), self.seed_, progress, use_cuda_graphs=False)
        batches = trainer.plan_batches(len(views[0]), MAX_BATCH_SIZE, self.epochs)
        trainer.run_stage("training", train_step, batches)
        self.history_ = trainer.history


@dataclass(kw_only=True, eq=False, repr=False)
class DCCAE(DCCA):
    """Deep canonically correlated autoencoders from cca-zoo, with the parameters of `DCCA`."""

    def _build_network(self, encoders: list[nn.Module], decoders: list[nn.Module]) -> Any:
        return deep.DCCAE(self.latent_dim, encoders, decoders, reg_covar=COVARIANCE_RIDGE)
