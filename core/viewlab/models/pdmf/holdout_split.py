"""The rows that `calibrate` and `kernel` hold out. They rejoin training, so every label is used."""

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.pdmf.network import Network
from viewlab.models.pdmf.probability_calibration import append_fused_view, fit_log_sharpness
from viewlab.nn.trainer import Trainer

HOLDOUT_STRIDE = 6  # one row in this many is held out
HOLDOUT_END_FRACTION = 0.45  # the fraction of fine-tuning at which the held-out rows rejoin
MAX_HOLDOUT_ROWS = 1000  # an approximate bound, for time
KERNEL_WEIGHTS = (8.0, 16.0, 4.0, 2.0, 1.0, 0.0)  # the candidates; a tie goes to the first


class HoldoutSplit:
    """Holds out some labels in early fine-tuning, and fits the kernel's weight and the calibration.

    Attributes
    ----------
    training_labels : Tensor of shape (n,)
        The labels that fine-tuning can use, with -1 for held-out rows. It is updated in place.
    """

    def __init__(
        self,
        network: Network,
        x: Tensor,
        view_weights: Tensor,
        y: Tensor,
        groups: Tensor | None,
        class_weights: Tensor,
        trainer: Trainer,
    ) -> None:
        self.network, self.x, self.view_weights, self.y = network, x, view_weights, y
        permutation = trainer.sample_indices(len(y), len(y))
        holdout_rows = _select_stratified_rows(y, permutation)
        if groups is not None and len(group_rows := _select_group_rows(y, permutation, groups)):
            holdout_rows = group_rows
        self.training_labels = y.index_fill(0, holdout_rows, -1)
        self.holdout_rows = holdout_rows[: 2 * MAX_HOLDOUT_ROWS]
        training_rows = permutation[self.training_labels[permutation] >= 0]
        # Training rows on which the growth of the logits after the calibration is measured.
        self.reference_rows = training_rows[: MAX_HOLDOUT_ROWS // 2]
        self.kernel_scores = x.new_zeros(len(x), len(self.holdout_rows), network.class_count)
        if network.kernel is not None:
            self.kernel_scores = network.kernel.fit(
                x[..., : network.gain.shape[2]],
                view_weights * network.relevance,
                class_weights.diag()[y],
                training_rows,
                self.holdout_rows,
            )

    def release_labels(self) -> None:
        """Fit to the held-out labels, and then let fine-tuning use them."""
        self.training_labels.copy_(self.y)
        logits, weights, self.initial_margin = self._classify_holdout_rows()
        scores, _ = append_fused_view(self.kernel_scores, weights[:-1])
        labels = self.y[self.holdout_rows]
        candidates = KERNEL_WEIGHTS if self.network.kernel else (0.0,)
        fits = {k: fit_log_sharpness(logits + k * scores, weights, labels) for k in candidates}
        # The single views count too, because the terms of a regression can rely on each other.
        self.kernel_weight = min(fits, key=lambda k: float(fits[k][1][-1] + fits[k][1][:-1].mean()))
        self.log_sharpness, _ = fits[self.kernel_weight]

    def apply_to_network(self) -> None:
        """Set the kernel's link and the temperatures, allowing for the growth of the logits."""
        network = self.network
        growth = self._classify_holdout_rows()[2] / self.initial_margin  # (V + 1, 1, 1)
        if network.kernel is not None:
            logit_maps = network.msbn.scale.mT * network.head.weight
            network.kernel.fit_link(logit_maps, self.kernel_weight * growth[-1])
        if network.calibration is not None:
            network.calibration.set_statistics(self.log_sharpness - growth.log(), self.y)

    def _classify_holdout_rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `append_fused_view` for the held-out rows, and the reference rows' margin.

        The margin is the largest logit minus the mean logit, as a weighted sum over the rows.
        """
        rows, count = torch.cat([self.holdout_rows, self.reference_rows]), len(self.holdout_rows)
        encodings = self.network.encode(self.x[:, rows])
        logits, weights = append_fused_view(
            *self.network.classify_views(encodings, self.view_weights[:, rows])
        )
        margins = (logits.amax(2, keepdim=True) - logits.mean(2, keepdim=True)) * weights
        return logits[:, :count], weights[:, :count], margins[:, count:].sum(1, keepdim=True) + 1e-9


def _select_stratified_rows(y: Tensor, permutation: Tensor) -> Tensor:
    """Return evenly spaced rows of `permutation` sorted by class, except each class's first two."""
    sorted_rows = permutation[y[permutation].argsort(stable=True)]
    sorted_labels = y[sorted_rows]
    indices = torch.arange(len(y), device=y.device)
    index_in_class = indices - torch.searchsorted(sorted_labels, sorted_labels)
    stride = max(HOLDOUT_STRIDE, len(y) // MAX_HOLDOUT_ROWS)
    return sorted_rows[(indices % stride == 0) & (index_in_class >= 2)]


def _select_group_rows(y: Tensor, permutation: Tensor, groups: Tensor) -> Tensor:
    """Return all rows of a subset of the groups, stratified by each group's first label."""
    sorted_rows = groups.argsort(stable=True)
    first_rows = sorted_rows[F.pad(groups[sorted_rows].diff(), (1, 0), value=1) > 0]
    group_permutation = permutation[permutation < len(first_rows)]
    selected_groups = groups[first_rows[_select_stratified_rows(y[first_rows], group_permutation)]]
    return permutation[torch.isin(groups[permutation], selected_groups)]
