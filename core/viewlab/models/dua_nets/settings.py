"""The settings of DUA-Nets. A default that differs from `PAPER_SETTINGS` is a modification."""

from dataclasses import dataclass
from typing import Any, ClassVar

from viewlab.models.protocols import Output
from viewlab.models.settings import NetworkSettings
from viewlab.settings import define_setting


@dataclass(frozen=True)
class DUANetsConstants:
    """The tuned values on which the output of a fitted model depends. They are saved with it."""

    temperature: float = 0.34  # of the contrastive prior
    negative_count: int = 128  # its negative samples, redrawn at each step
    rank_decay: float = 1.15  # the r-th nearest neighbour has weight r ** -rank_decay
    latent_similarity_weight: float = 0.2  # of h in a new sample's similarity to an anchor
    step_count: int = 24  # of the optimisation of a new sample's h
    learning_rate: float = 0.15  # of that, relative to the root mean square of the anchors' h


@dataclass(kw_only=True, eq=False, repr=False)
class DUANetsSettings(NetworkSettings):
    """The constructor parameters of `DUANets`, which forms can read without importing torch."""

    latent_dim: int = define_setting(32, "Dimension of each sample's latent vector h.", 2, 1024)
    uncertainty: str | None = define_setting(
        "residual",
        "How sigma is estimated. residual: the root mean squared residual. network: the paper's "
        "network g(h). None: all samples share one sigma, which is R-Nets.",
        choices=("residual", "network", None),
    )
    epochs: int = define_setting(24, "Epochs that minimise the negative log-likelihood.", 1, 10**5)
    warmup_epochs: int = define_setting(
        0, "Initial epochs that minimise the squared error.", 0, 10**5
    )
    hidden: int = define_setting(64, "Width of a decoder's first hidden layer.", 2, 4096)
    depth: int = define_setting(
        1, "Number of hidden layers, each half as wide as the previous one.", 1, 4
    )
    batch_norm: bool = define_setting(False, "Use batch normalisation in the hidden layers.")
    floor: float = define_setting(
        0.6, "Variance added to sigma², which bounds the weight of any view.", 0, 10
    )
    balance: bool = define_setting(
        True, "Weight each view by its total signal, instead of equally."
    )
    sphere: bool = define_setting(True, "Constrain h to a sphere.")
    jitter: float = define_setting(
        0.4, "Standard deviation of the noise on h before decoding. It limits overfitting.", 0, 10
    )
    start: str = define_setting(
        "spectral",
        "Initialisation of h. spectral: the principal components of all views. random: near zero.",
        choices=("spectral", "random"),
    )
    neighbours: int = define_setting(
        12, "Number of neighbours that the prior pulls each h towards.", 1, 100
    )
    prior_weight: float = define_setting(
        2.0, "Weight of the neighbour prior; 0 disables it.", 0, 100
    )
    learning_rate: float = define_setting(0.045, "Adam's learning rate for the decoders.", 1e-6, 10)
    latent_rate: float = define_setting(0.15, "Adam's learning rate for h.", 1e-6, 10)
    schedule: str = define_setting(
        "ramp",
        "Learning rate schedule. ramp: a plateau, then a decay to 0. steps: "
        "constant in the warm-up, then a fifth of that, multiplied by 0.9 every 20 steps.",
        choices=("ramp", "steps"),
    )

    PAPER_SETTINGS: ClassVar[dict[str, Any]] = {
        "scaling": "standard",
        "batch_size": 2000,
        "latent_dim": 50,
        "uncertainty": "network",
        "warmup_epochs": 200,
        "epochs": 100,
        "hidden": 1024,
        "depth": 2,
        "batch_norm": True,
        "components": 0,
        "evidence": False,
        "floor": 0.0,
        "balance": False,
        "sphere": False,
        "jitter": 0.0,
        "start": "random",
        "prior_weight": 0.0,
        "learning_rate": 5e-3,
        "latent_rate": 5e-3,
        "schedule": "steps",
    }

    @property
    def hidden_widths(self) -> list[int]:
        """The width of each hidden layer of a decoder."""
        return [max(2, self.hidden // 2**layer) for layer in range(self.depth)]

    @property
    def outputs(self) -> frozenset[Output]:
        outputs = {Output.EMBEDDING, Output.RECONSTRUCTIONS, Output.MODEL_FILE}
        if self.uncertainty:
            outputs |= {Output.UNCERTAINTY, Output.TRUST}
        return frozenset(outputs)
