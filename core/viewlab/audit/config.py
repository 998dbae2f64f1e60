"""`AuditConfig`: the tuned constants of the audit. This module imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    """The tuned constants of the audit. A model file stores them with its detectors.

    docs/departures.md has the ablation of each, which the benchmark `audit_ablations` prints.

    Attributes
    ----------
    component_count : int
        The number of principal components of each view.
    leading_variance : float
        The fraction of the components' variance that the leading ones explain. What they leave is
        the residual of the statistics `detail` and `roughness`.
    soft_clip : float
        A feature's z-score grows logarithmically beyond about this value.
    min_scale : float
        The smallest scale of a statistic. The statistics are logarithms, so 0.1 is about 10%.
    neighbor_sharpness : float
        The inverse temperature of a sample's softmax weights on its standardised similarities.
    outlier_z : float
        The smallest z-score of a group of faulty samples.
    valley_width : float
        The width of the density valley below such a group, as a fraction of its smallest z-score.
    valley_ratio : float
        The largest number of samples in the valley, per sample in the group.
    predictable_auroc : float
        A group is a natural subgroup if the rest of the data predicts it with this AUROC.
    dominant_auroc : float
        One group agrees with the other views far better than another if the AUROC is this high.
    min_swap_fraction : float
        The smallest estimated fraction of swapped views that is reported for a view as a whole.
    tail_scale : float
        The scale, in z-scores, of the logistic distribution that extrapolates p-values.
    new_sample_level : float
        A view of a new sample is flagged if its p-value is at most this.
    duplicate_ratio : float
        The largest distance of near duplicates, as a fraction of that to the tenth neighbour.
    label_vote_floor : float
        What is added to the likelihood ratio that a sample's neighbours give to a class.
    """

    component_count: int = 48
    leading_variance: float = 0.8
    soft_clip: float = 3.0
    min_scale: float = 0.1
    neighbor_sharpness: float = 3.0
    outlier_z: float = 3.5
    valley_width: float = 1 / 3
    valley_ratio: float = 0.25
    predictable_auroc: float = 0.6
    dominant_auroc: float = 0.85
    min_swap_fraction: float = 0.1
    tail_scale: float = 0.55
    new_sample_level: float = 0.001
    duplicate_ratio: float = 0.25
    label_vote_floor: float = 0.3
