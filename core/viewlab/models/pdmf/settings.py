"""The settings of PDMF. A default that differs from `PAPER_SETTINGS` is a modification."""

from dataclasses import dataclass
from typing import Any, ClassVar

from viewlab.models.protocols import Output
from viewlab.models.settings import NetworkSettings
from viewlab.settings import define_setting


@dataclass(frozen=True)
class PDMFConstants:
    """The tuned values on which the output of a fitted model depends. They are saved with it."""

    max_clean_energy: float = 3.0  # a view with up to this multiple of the mean energy has no noise
    conflict_prior_odds: float = 0.03  # that a view is wrong
    uninformative_odds: float = 0.1  # that a view's prediction carries no information
    # Above this z-score of a view's variance, the log odds that it is wrong grow with this slope.
    variance_z_threshold: float = 1.5
    variance_z_slope: float = 0.4
    max_z: float = 4.0
    max_contrast: float = 9.0  # beyond it, the views of a contrast are from different samples
    step_count: int = 60  # of the optimisation of a new sample's ẑ
    learning_rate: float = 0.15  # of that


@dataclass(kw_only=True, eq=False, repr=False)
class PDMFSettings(NetworkSettings):
    """The constructor parameters of `PDMF`, which forms can read without importing torch."""

    latent_dim: int = define_setting(96, "Dimension of the fused representation z.", 2, 1024)
    decoder: str = define_setting(
        "featurewise",
        "The function that follows W. featurewise: a piecewise linear function of each feature. "
        "linear: the identity. network: a neural network, so that the rows of W are hidden units "
        "and not features.",
        choices=("featurewise", "linear", "network"),
    )
    nonnegative: bool = define_setting(
        False, "Constrain W and ẑ to be non-negative, and do not centre the data."
    )
    ablation: str | None = define_setting(
        None,
        "Nz: no guidance of z by ẑ. Ng: no guidance of the scales by W. F: fine-tuning only. "
        "P: pre-training only.",
        choices=(None, "Nz", "Ng", "F", "P"),
    )
    epochs: int = define_setting(
        0, "Fine-tuning epochs; 0 derives them from the data's size.", 0, 10**5
    )
    pretrain_epochs: int = define_setting(
        0, "Pre-training epochs; 0 derives them from the data's size.", 0, 10**5
    )
    hidden: int = define_setting(128, "Width of an encoder's hidden layer.", 2, 4096)
    hidden_norm: bool = define_setting(
        False, "Also apply pooled normalisation (Eq. 9) in the hidden layer."
    )
    emphasis: bool = define_setting(
        True, "Give features that separate the classes more weight in each view's PCA."
    )
    start: str = define_setting(
        "spectral",
        "Initialisation of ẑ and W. spectral: the significant factors, and the other columns of "
        "W stay zero. random: random values.",
        choices=("spectral", "random"),
    )
    margin_weight: float = define_setting(
        0.01, "α1, the weight of the class loss of pre-training.", 0, 100
    )
    near_misses: bool = define_setting(
        True, "The class loss of pre-training also penalises correct samples within the margin."
    )
    column_sparsity: float = define_setting(
        0.06, "α2, the penalty that sets columns of W to zero.", 0, 100
    )
    relative_sparsity: bool = define_setting(
        True, "Exempt the strongest columns of each dimension from the penalty on W."
    )
    task_weight: float = define_setting(
        1.0, "λ1, the weight of the class loss of fine-tuning.", 0, 100
    )
    scale_sparsity: float = define_setting(
        1e-4, "λ2, the penalty that sets MSBN scales to zero.", 0, 100
    )
    guide_weight: float = define_setting(
        0.15, "ζ, the weight of the guidance of the scales by W.", 0, 100
    )
    anneal: float = define_setting(
        0.2,
        "The fraction of fine-tuning over which the guidance by pre-training decays to zero.",
        0.01,
        1,
    )
    firm_guidance: bool = define_setting(
        True, "Guide the scales throughout, and fix a scale at zero where its column of W is zero."
    )
    screen_views: bool = define_setting(
        True, "Down-weight views that predict the classes no better than chance."
    )
    contrasts: bool = define_setting(
        True,
        "Add inputs for classes that only a pair of views predicts. It needs components above 0.",
    )
    kernel: bool = define_setting(
        True, "Add a kernel ridge regression to each encoder. It needs components above 0."
    )
    class_balance: float = define_setting(
        0.2, "A class under this fraction of the largest is weighted as if it had that size.", 0, 1
    )
    fusion: str = define_setting(
        "reliability",
        "reliability: a view is down-weighted where it is noisier than the training data. "
        "average: the unweighted mean of Eq. 12.",
        choices=("reliability", "average"),
    )
    doubt_labels: bool = define_setting(True, "Ignore training labels that are probably wrong.")
    calibrate: bool = define_setting(
        True, "Calibrate the probabilities on held-out rows, and lower them where views conflict."
    )
    view_dropout: float = define_setting(
        0.28, "Probability of dropping a view of a sample in a training step.", 0, 0.9
    )
    jitter: float = define_setting(
        0.4, "Relative size of the noise on the encoders' inputs.", 0, 10
    )
    label_smoothing: float = define_setting(
        0.1, "Probability that is spread over all classes.", 0, 0.9
    )
    learning_rate: float = define_setting(0.022, "Adam's learning rate in fine-tuning.", 1e-6, 10)
    pretrain_rate: float = define_setting(0.01, "Adam's learning rate in pre-training.", 1e-6, 10)
    weight_decay: float = define_setting(
        0.35, "Weight decay of the encoders and the classifier.", 0, 10
    )

    PAPER_SETTINGS: ClassVar[dict[str, Any]] = {
        "scaling": "standard",
        "batch_size": 256,
        "latent_dim": 128,
        "decoder": "network",
        "pretrain_epochs": 20,
        "epochs": 50,
        "hidden": 512,
        "hidden_norm": True,
        "components": 0,
        "evidence": False,
        "doubt_labels": False,
        "calibrate": False,
        "emphasis": False,
        "start": "random",
        "near_misses": False,
        "column_sparsity": 1e-5,
        "relative_sparsity": False,
        "task_weight": 0.1,
        "scale_sparsity": 0.01,
        "guide_weight": 0.01,
        "firm_guidance": False,
        "screen_views": False,
        "contrasts": False,
        "kernel": False,
        "class_balance": 0.0,
        "fusion": "average",
        "view_dropout": 0.0,
        "jitter": 0.0,
        "label_smoothing": 0.0,
        "learning_rate": 3e-3,
        "pretrain_rate": 1e-2,
        "weight_decay": 0.0,
    }

    @property
    def has_screened_factors(self) -> bool:
        """Whether W is initialised with only the statistically significant factors."""
        return self.start == "spectral" and not self.nonnegative

    @property
    def outputs(self) -> frozenset[Output]:
        outputs = {
            Output.EMBEDDING,
            Output.PREDICTIONS,
            Output.PROBABILITIES,
            Output.TRUST,
            Output.MODEL_FILE,
        }
        if self.ablation != "P":
            outputs.add(Output.SCALES)
        if self.ablation != "F":
            outputs.add(Output.RELATIONS)
            if self.decoder != "network":
                outputs.add(Output.LOADINGS)
        return frozenset(outputs)

    @classmethod
    def get_ground_truth_settings(cls, dimension_count: int) -> dict[str, Any]:
        return {"latent_dim": dimension_count, "decoder": "linear", "nonnegative": True}
