"""Progressive Deep Multi-view Fusion (Xu et al., AAAI 2023): networks and objectives.

Pre-training decodes every view from a free ẑ through a column-sparse relation matrix W:

    Σ_v ‖x_v − g_v(W_v ẑ)‖² + α1 margin(ẑ, y) + α2 Σ_v ‖W_v‖_1,∞                     (Eq. 7)

Fine-tuning trains an encoder for each view that ends in Multi-view Sparse Batch Normalisation
(MSBN), whose scales are γ, and averages the views into z:

    λ1 task(z) + δ (‖z − ẑ‖² + ζ mean (γ − sigmoid(a w̄ + b))²) + λ2 Σ |γ|            (Eq. 13, 14)

where w̄ is the mean |W| of a column, and δ decays from 1 to 0. The last term of each objective is
not differentiable, and is minimised by the steps in `proximal_steps.py`.

A line marked "modification" goes beyond the paper, and the setting that it names disables it.

Shapes: V views, n samples, d features of all views concatenated, K principal components of a view,
D latent dimensions, C classes. The label -1 marks an unlabelled sample.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.models.pdmf import firm_guidance
from viewlab.models.pdmf.decoders import DECODER_FACTORIES
from viewlab.models.pdmf.kernel_branch import KernelBranch
from viewlab.models.pdmf.probability_calibration import ProbabilityCalibration
from viewlab.models.pdmf.settings import PDMFConstants, PDMFSettings
from viewlab.models.pdmf.view_contrasts import ViewContrasts
from viewlab.nn.layers import ViewLinear, ViewNorm, build_view_mlp
from viewlab.nn.view_pca import MultiViewPCA, ProjectedViews

# Pre-training: Eq. 3 to 7


def compute_reconstruction_loss(
    reconstruction: Tensor, x: Tensor, membership: Tensor, view_weights: Tensor
) -> Tensor:
    """Return Eq. 3, averaged over the samples and over each view's features.

    `membership`, `(V, d)`, is 1 where a feature belongs to a view. `view_weights` is `(n, V)`.
    """
    errors = F.mse_loss(reconstruction, x, reduction="none") @ membership.T  # (n, V)
    return (errors * view_weights / membership.sum(1)).sum() / len(x)


def compute_column_norm(W: Tensor, widths: Sequence[int]) -> Tensor:
    """Return Eq. 4, summed over the views, whose matrices are stacked in `W`, `(d, D)`."""
    return torch.stack([block.amax(0) for block in W.abs().split(list(widths))]).sum()


def compute_class_centers(z: Tensor, y: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Return the mean of `z` in each class, `(C, D)`, and the size of each class, `(C,)`."""
    one_hot = (y == torch.arange(class_count, device=y.device)[:, None]).float()  # (C, n)
    class_sizes = one_hot.sum(1)
    return one_hot @ z / class_sizes.clamp(min=1)[:, None], class_sizes


def compute_margin_loss(z: Tensor, y: Tensor, class_count: int, near_misses: bool) -> Tensor:
    """Return Eq. 6, which is low if each sample is most similar to the centre of its class."""
    centers, class_sizes = compute_class_centers(z, y, class_count)
    scores = (z @ centers.T).masked_fill(class_sizes == 0, -1e9)  # (n, C)
    delta = y[:, None] != torch.arange(class_count, device=y.device)
    # Modification: near_misses, a hinge loss. As published only misclassified samples count, and
    # collapsing all centres lowers the loss as much as separating them does.
    predicted = (scores + delta if near_misses else scores).argmax(1, keepdim=True)  # Eq. 5
    violation = (scores + delta).gather(1, predicted) - scores.gather(1, y.clamp(min=0)[:, None])
    return (violation[:, 0].relu() * (y >= 0)).mean()


class Decoder(nn.Module):
    """g(W ẑ) for all views at once. The names of the attributes are keys in model files."""

    members: Tensor  # (V, d): 1 where a feature belongs to a view
    centres: Tensor  # (C, D): the class centres of ẑ

    def __init__(self, settings: PDMFSettings, widths: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.class_count = class_count
        self.relations = nn.Parameter(torch.zeros(sum(widths), settings.latent_dim))  # W
        # Modification: decoder.
        self.g = DECODER_FACTORIES[settings.decoder](widths, settings.hidden)
        membership = torch.eye(len(widths)).repeat_interleave(torch.tensor(widths), dim=1)
        self.register_buffer("members", membership)
        self.register_buffer("centres", torch.zeros(class_count, settings.latent_dim))

    def forward(self, z: Tensor) -> Tensor:
        return self.g(z @ self.relations.T)  # (n, d)

    def compute_losses(
        self, z: Tensor, x: Tensor, view_weights: Tensor, y: Tensor, settings: PDMFSettings
    ) -> dict[str, Tensor]:
        """Return the two differentiable terms of Eq. 7 for a batch."""
        reconstruction = compute_reconstruction_loss(self(z), x, self.members, view_weights)
        margin = compute_margin_loss(z, y, self.class_count, settings.near_misses)
        return {"reconstruction": reconstruction, "margin": settings.margin_weight * margin}

    def compute_strength(self) -> Tensor:
        """Return w̄, `(V, D)`: the mean magnitude of each column of each view's W (Eq. 11)."""
        return self.members @ self.relations.abs() / self.members.sum(1, keepdim=True)

    def set_relations(self, W: Tensor) -> None:
        """Overwrite W in place, without recording a gradient."""
        self.relations.detach().copy_(W)

    def mask_relations(self, mask: Tensor | int) -> None:
        """Multiply W by `mask` in place, without recording a gradient."""
        self.relations.detach().mul_(mask)

    def fit_class_centers(self, z: Tensor, y: Tensor) -> None:
        """Store the class centres of `z`, with which PDMF-P classifies (Eq. 5)."""
        self.centres, _ = compute_class_centers(z, y, self.class_count)


# Fine-tuning: Eq. 8 to 14


def compute_task_loss(
    logits: Tensor, y: Tensor, label_smoothing: float, class_weights: Tensor
) -> Tensor:
    """Return the first term of Eq. 14: the mean cross-entropy of the labelled samples."""
    losses = F.cross_entropy(
        logits, y, ignore_index=-1, reduction="none", label_smoothing=label_smoothing
    )
    # Modification: class_balance. As published, every class has weight 1.
    return losses @ class_weights[y] / (y >= 0).sum().clamp(min=1)


def compute_annealing_weight(progress_fraction: Tensor, anneal: float) -> Tensor:
    """Return δ of Eq. 14, which reaches 0 at `anneal`. The paper's 10 of 50 epochs is 0.2."""
    return (1 - progress_fraction / anneal).relu()


class Network(nn.Module):
    """The decoder of pre-training, and the encoders, MSBN and classifier of fine-tuning.

    The names of the submodules and buffers are keys in model files. `axes` is the PCA of each
    view, and `head` is the linear classifier.
    """

    gain: Tensor  # (V, 1, K): multiplies the principal component scores to give the encoder input
    relevance: Tensor  # (V, 1, 1): from 0, for a view that predicts no better than chance, to 1
    unit: Tensor  # (d,): the scale of each feature in the target of pre-training
    fill: Tensor  # (d,): the mean of each feature, which replaces missing values

    def __init__(
        self, settings: PDMFSettings, widths: list[int], sample_count: int, class_count: int
    ) -> None:
        super().__init__()
        self.class_count = class_count
        self.constants = PDMFConstants()
        # Modification: components.
        self.axes = MultiViewPCA.from_widths(widths, settings.components)
        V, _, K = self.axes.variance.shape
        D = settings.latent_dim
        self.decoder = Decoder(settings, widths, class_count)
        norm = "pooled" if settings.hidden_norm else None
        self.encoders = build_view_mlp(V, [K, settings.hidden, D], norm)  # Eq. 8
        self.msbn = ViewNorm(V, D, pooled=True)  # Eq. 9, 10
        self.head = ViewLinear(1, D, class_count)
        self.ab = nn.Parameter(torch.tensor([1.0, -1.0]))  # a and b of Eq. 13
        self.calibration = ProbabilityCalibration(V, class_count) if settings.calibrate else None
        has_contrasts = settings.contrasts and settings.components > 0 and V > 1
        self.contrasts = ViewContrasts(V, K, D) if has_contrasts else None
        has_kernel = settings.kernel and settings.components > 0 and settings.ablation != "P"
        self.kernel = KernelBranch(V, K, sample_count, class_count, D) if has_kernel else None
        # Sets the chunk size in inference.
        self.cells_per_row = max(sum(widths), V * settings.hidden, V * class_count)
        self.register_buffer("gain", torch.ones(V, 1, K))
        self.register_buffer("relevance", torch.ones(V, 1, 1))
        self.register_buffer("unit", torch.ones(sum(widths)))
        self.register_buffer("fill", torch.zeros(sum(widths)))

    def encode(self, x: Tensor) -> Tensor:
        """Return the encoding of each view, `(V, n, D)` (Eq. 8 to 10)."""
        K = self.gain.shape[2]
        encodings = self.msbn(self.encoders(x[..., :K]))
        if self.contrasts and x.shape[2] > K:  # modification: contrasts, in the columns after K
            encodings = encodings + self.msbn.scale * self.contrasts.link(x[..., K:])
        if self.kernel and not self.training:  # modification: kernel, which needs no gradient
            scores = self.kernel.score_classes(x[..., :K])
            encodings = encodings + self.msbn.scale * (scores @ self.kernel.link)
        return encodings

    def fuse(self, encodings: Tensor, view_weights: Tensor) -> Tensor:
        """Return z, `(n, D)` (Eq. 12). As published, `view_weights` is 1, or 0 if missing."""
        view_weights = view_weights * self.relevance.sign()  # modification: screen_views
        return (encodings * (view_weights / (view_weights.sum(0) + 1e-20))).sum(0)

    def classify(self, z: Tensor) -> Tensor:
        """Return the logits, `(n, C)`."""
        return self.head(z)[0]

    def classify_views(self, encodings: Tensor, view_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of each view, `(V, n, C)`, and its weight in Eq. 12, `(V, n, 1)`."""
        logits = self.classify(encodings.flatten(0, 1)).unflatten(0, encodings.shape[:2])
        return logits, view_weights * self.relevance.sign()

    def compute_guidance(self, strength: Tensor) -> Tensor:
        """Return sigmoid(a w̄ + b) of Eq. 13, `(V, 1, D)`, with w̄ divided by its non-zero mean."""
        a, b = self.ab.unbind()
        mean_strength = strength.sum() / strength.count_nonzero().clamp(min=1)
        return torch.sigmoid(a * strength / (mean_strength + 1e-20) + b)[:, None]

    def compute_losses(
        self,
        z: Tensor,
        y: Tensor,
        z_hat: Tensor | None,
        guidance: Tensor | None,
        class_weights: Tensor,
        progress_fraction: Tensor,
        settings: PDMFSettings,
    ) -> dict[str, Tensor]:
        """Return the differentiable terms of Eq. 14 for a batch.

        `z_hat` and `guidance` are the targets of z and of γ. An ablation passes None to omit one.
        """
        task_loss = compute_task_loss(self.classify(z), y, settings.label_smoothing, class_weights)
        losses = {"task": settings.task_weight * task_loss}
        delta = compute_annealing_weight(progress_fraction, settings.anneal)
        if z_hat is not None:
            losses["auxiliary"] = delta * F.mse_loss(z, z_hat)  # Eq. 13, first term
        if guidance is not None:
            # Modification: firm_guidance, which does not anneal this term.
            zeta = settings.guide_weight * (1 if settings.firm_guidance else delta)
            losses["guidance"] = zeta * F.mse_loss(self.msbn.scale, guidance)  # Eq. 13, second term
        return losses

    # State that is set outside the gradient steps

    def set_input_statistics(
        self, *, gain: Tensor, relevance: Tensor, unit: Tensor, fill: Tensor
    ) -> None:
        """Replace the buffers of these names."""
        self.gain, self.relevance, self.unit, self.fill = gain, relevance, unit, fill

    def fit_contrasts(self, data: ProjectedViews, y: Tensor, shuffled_rows: Tensor) -> Tensor:
        """Return `ViewContrasts.fit`, and mark each view that is in a contrast as relevant."""
        assert self.contrasts is not None
        values = self.contrasts.fit(
            data, y, self.class_count, shuffled_rows, self.constants.max_contrast
        )
        self.relevance = self.relevance.maximum(self.contrasts.membership.any(2, keepdim=True))
        return values

    def initialize_scales(self, is_firm: bool) -> Tensor:
        """Initialise γ, and return the mask, `(V, 1, D)`, of the entries that can be non-zero.

        If `is_firm`, γ starts at its guidance and is zero wherever the column of W is zero,
        except in the spare dimensions that each view is assigned.
        """
        mask = self.relevance.sign().expand_as(self.msbn.scale)
        if is_firm:
            strength = self.decoder.compute_strength()
            required = firm_guidance.count_required_dimensions(self.relevance, self.class_count)
            mask = mask * firm_guidance.assign_spare_dimensions(strength > 0, required)[:, None]
            self.set_scales(self.compute_guidance(strength))
            head_weights, is_used = self.head.weight[0], mask[:, 0].any(0)
            head_weights[is_used] = firm_guidance.orthogonalize(head_weights[is_used])
        self.set_scales(self.msbn.scale * mask)
        return mask

    def set_scales(self, gamma: Tensor) -> None:
        """Overwrite γ in place, without recording a gradient."""
        self.msbn.scale.detach().copy_(gamma)
