"""The reciprocal multi-layer subspace learning baseline."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from viewlab.models.baselines.network import build_mlp, seed_global_rng, train_network
from viewlab.models.baselines.pairwise import TransductiveBaseline
from viewlab.models.baselines.settings import ComponentSettings
from viewlab.nn.fit_progress import FitCallback
from viewlab.nn.trainer import Trainer

ROUND_COUNT = 3
EPOCHS_PER_ROUND = 10
HIDDEN_WIDTH = 64
RIDGE_PER_SAMPLE = 0.02
RECIPROCAL_WEIGHT = 0.5  # relative to the ridge penalty


@dataclass(kw_only=True, eq=False, repr=False)
class RMSL(ComponentSettings, TransductiveBaseline):
    """Reciprocal multi-layer subspace learning (Li et al., ICCV 2019).

    Each view's self-representation Θ expresses every sample as a linear combination of the others.
    A network for each view predicts its Θ from one latent H, and Θ is regularised towards that
    prediction. Ridge penalties replace the paper's nuclear norms. The embedding is H, whereas the
    paper clusters the self-representation of H.

    Parameters
    ----------
    latent_dim : int, default=32
        The number of columns of H.
    """

    MAX_SAMPLES = 5000

    def _solve_embedding(self, views: list[np.ndarray], progress: FitCallback) -> np.ndarray:
        n = len(views[0])
        trainer = Trainer(torch.device("cpu"), self.seed_, progress)
        concatenated = np.hstack(views)
        initial_h = self._fit_pca(concatenated, self.latent_dim).transform(concatenated)
        h = nn.Parameter(torch.tensor(initial_h, dtype=torch.float32))
        with seed_global_rng(self.seed_):
            encoders = nn.ModuleList(build_mlp(h.shape[1], n, HIDDEN_WIDTH) for _ in views)
        tensors = [torch.tensor(x, dtype=torch.float32) for x in views]
        ridge = RIDGE_PER_SAMPLE * n
        thetas = [solve_self_representation(x, torch.zeros(n, n), ridge) for x in tensors]
        theta_scales = [theta.std() + 1e-12 for theta in thetas]

        def compute_loss(rows: Tensor, progress_fraction: Tensor) -> Tensor:
            errors = [
                (encoder(h[rows]) - theta[rows] / scale).square().mean()
                for encoder, theta, scale in zip(encoders, thetas, theta_scales, strict=True)
            ]
            return torch.stack(errors).mean()

        parameters = [h, *encoders.parameters()]
        prior_weight = RECIPROCAL_WEIGHT / (1 + RECIPROCAL_WEIGHT)
        for round_number in range(1, ROUND_COUNT + 1):
            stage = f"round {round_number}"
            train_network(trainer, stage, parameters, compute_loss, n, EPOCHS_PER_ROUND)
            for v, x in enumerate(tensors):
                prior = prior_weight * theta_scales[v] * encoders[v](h).detach()
                thetas[v] = solve_self_representation(x, prior, (1 + RECIPROCAL_WEIGHT) * ridge)
        self.history_ = trainer.history
        return normalize(h.detach().numpy())


def solve_self_representation(x: Tensor, prior: Tensor, ridge: float) -> Tensor:
    """Return the (n, n) minimiser Θ of ‖X − ΘX‖² + ridge ‖Θ − prior‖², with its diagonal zeroed."""
    ridge_inverse = torch.linalg.solve(x.T @ x + ridge * torch.eye(x.shape[1]), x.T)
    return (prior + (x - prior @ x) @ ridge_inverse).fill_diagonal_(0)
