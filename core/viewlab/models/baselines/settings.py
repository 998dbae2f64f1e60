"""The settings of the baselines. This module imports no torch, so the registry can read it."""

from dataclasses import dataclass

from viewlab.models.protocols import Output
from viewlab.models.settings import ModelSettings
from viewlab.settings import define_setting

LATENT_DIM_HELP = "The number of components of the embedding."
EPOCHS_HELP = "The number of passes over the training data."


@dataclass(kw_only=True, eq=False, repr=False)
class ComponentSettings(ModelSettings):
    """The settings of a baseline whose embedding has a configurable width."""

    latent_dim: int = define_setting(32, LATENT_DIM_HELP, 1, 1024)


@dataclass(kw_only=True, eq=False, repr=False)
class PCASettings(ComponentSettings):
    unit_length: bool = define_setting(
        True, "Normalise each view of each sample, and then its embedding, to about unit length."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SpectralSettings(ComponentSettings):
    latent_dim: int = define_setting(16, LATENT_DIM_HELP, 1, 1024)
    neighbours: int = define_setting(15, "The number of neighbours of each sample.", 1, 1000)


@dataclass(kw_only=True, eq=False, repr=False)
class DeepCCASettings(ComponentSettings):
    latent_dim: int = define_setting(16, LATENT_DIM_HELP, 1, 1024)
    epochs: int = define_setting(50, EPOCHS_HELP, 1, 10**5)


@dataclass(kw_only=True, eq=False, repr=False)
class MDcRSettings(ComponentSettings):
    latent_dim: int = define_setting(10, "The number of components of each view.", 1, 1024)


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierSettings(ModelSettings):
    """The settings of a baseline that predicts classes."""

    @property
    def outputs(self) -> frozenset[Output]:
        return frozenset({Output.EMBEDDING, Output.PREDICTIONS})


@dataclass(kw_only=True, eq=False, repr=False)
class ProbabilisticClassifierSettings(ClassifierSettings):
    """The settings of a baseline that also predicts class probabilities."""

    @property
    def outputs(self) -> frozenset[Output]:
        return super().outputs | {Output.PROBABILITIES}


@dataclass(kw_only=True, eq=False, repr=False)
class LateFusionSettings(ProbabilisticClassifierSettings):
    C: float = define_setting(
        1.0, "The inverse regularisation strength of the logistic regressions.", 1e-6, 1e6
    )


@dataclass(kw_only=True, eq=False, repr=False)
class GradientDescentSettings(ModelSettings):
    """The settings of a baseline that trains a network."""

    epochs: int = define_setting(100, EPOCHS_HELP, 1, 10**5)


@dataclass(kw_only=True, eq=False, repr=False)
class AutoencoderSettings(GradientDescentSettings, ComponentSettings):
    """The settings of AE2-Nets and DIMC."""


@dataclass(kw_only=True, eq=False, repr=False)
class CENSettings(GradientDescentSettings, ProbabilisticClassifierSettings):
    """The settings of CEN."""


@dataclass(kw_only=True, eq=False, repr=False)
class QMFSettings(GradientDescentSettings, ProbabilisticClassifierSettings):
    @property
    def outputs(self) -> frozenset[Output]:
        return super().outputs | {Output.UNCERTAINTY}


@dataclass(kw_only=True, eq=False, repr=False)
class EvidentialSettings(QMFSettings):
    """The settings of TMC and ECML."""

    epochs: int = define_setting(500, EPOCHS_HELP, 1, 10**5)
