"""The settings that models share. Settings modules import no torch, so the app can read them."""

from dataclasses import dataclass
from typing import Any, ClassVar

from viewlab.models.protocols import Output
from viewlab.preprocessing.settings import ScalerSettings
from viewlab.settings import define_setting


@dataclass(kw_only=True, eq=False, repr=False)
class ModelSettings(ScalerSettings):
    """The settings of every model. An estimator inherits its settings class."""

    PAPER_SETTINGS: ClassVar[dict[str, Any]] = {}  # the published values that differ from defaults

    device: str = "auto"

    @property
    def outputs(self) -> frozenset[Output]:
        """The outputs that the model declares under these settings."""
        return frozenset({Output.EMBEDDING})

    @classmethod
    def get_ground_truth_settings(cls, dimension_count: int) -> dict[str, Any]:
        """Return the settings for recovering true relations with `dimension_count` columns."""
        return {}


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkSettings(ModelSettings):
    """The settings that DUA-Nets and PDMF share."""

    batch_size: int = define_setting(
        0, "The number of samples in a step. 0 chooses it from the size of the data.", 0, 10**6
    )
    components: int = define_setting(
        64, "The number of principal components of each view. 0 keeps every feature.", 0, 4096
    )
    evidence: bool = define_setting(
        True,
        "Down-weight a view that the audit flags. This requires components above 0.",
    )

    @property
    def has_anomaly_detector(self) -> bool:
        """Whether a fit audits its views, and masks those that are flagged."""
        return self.evidence and self.components > 0
