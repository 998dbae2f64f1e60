"""A modification (`fusion`): a view is down-weighted where it is noisier than the training data.

Shapes: V views, n samples, K principal components of a view.
"""

from torch import Tensor
from torch.nn import functional as F

from viewlab.models.pdmf.network import Network
from viewlab.nn.view_pca import ProjectedViews


def estimate_noise_variance(data: ProjectedViews, network: Network) -> Tensor:
    """Return the noise variance of each view of each sample, `(V, n, 1)`. It is usually zero.

    A clean outlier is extreme along the components of high variance. Only noise also has energy
    along the weak ones.
    """
    max_energy = network.constants.max_clean_energy
    is_weak = network.axes.variance <= 1.01
    weak_count = data.observed_count - (~is_weak).sum(2, keepdim=True)
    weak_energy = (data.x * is_weak).square().sum(2, keepdim=True) + data.residual_energy
    weak_energy = weak_energy / weak_count.clamp(min=1)
    excess = weak_energy.minimum(data.compute_mean_square(data.x)) - max_energy
    correction = 1 + (max_energy - 1) / (weak_energy + 1e-9)
    return data.may_be_noisy * excess.relu() * correction


def compute_wiener_filter(data: ProjectedViews, network: Network) -> tuple[Tensor, Tensor]:
    """Return each component's signal fraction, `(V, n, K)`, and its mean by view, `(V, n, 1)`.

    The mean is weighted by the variance of the components.
    """
    variance = network.axes.variance
    signal_fraction = variance / (variance + estimate_noise_variance(data, network) + 1e-12)
    reliability = (signal_fraction * F.normalize(variance, p=1, dim=2)).sum(2, keepdim=True)
    return signal_fraction, reliability
