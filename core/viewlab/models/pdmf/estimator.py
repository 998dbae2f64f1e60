"""PDMF as a scikit-learn estimator. The objectives are in `network.py`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import DEFAULT_FDR, reject_benjamini_hochberg
from viewlab.audit.label_noise import score_labels
from viewlab.datasets.dataset import Dataset
from viewlab.models.estimator import MultiViewClassifierMixin
from viewlab.models.network_estimator import NetworkEstimator, StepMemory
from viewlab.models.pdmf import batch_schedule, inference, input_transform
from viewlab.models.pdmf.factor_initialization import compute_initial_factors
from viewlab.models.pdmf.network import Network
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.models.pdmf.training import fine_tune, pretrain
from viewlab.models.protocols import (
    ExplainedVariance,
    Output,
    Representation,
    ViewRelations,
    ViewScales,
)
from viewlab.models.view_masking import mask_views
from viewlab.nn.fit_progress import FitCallback
from viewlab.nn.layers import finalize_training, initialize_weights
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.chunking import iter_row_chunks
from viewlab.preprocessing.feature_schema import ViewsLike
from viewlab.preprocessing.label_encoding import encode_labels
from viewlab.preprocessing.scaler import MAX_FIT_ROWS


@dataclass(kw_only=True, eq=False, repr=False)
class PDMF(PDMFSettings, MultiViewClassifierMixin, NetworkEstimator):
    """Supervised fusion of views, which shows the latent dimensions that each view uses.

    Pre-training reconstructs every view from a latent vector ẑ through a column-sparse relation
    matrix W. Fine-tuning trains an encoder for each view that ends in Multi-view Sparse Batch
    Normalisation (MSBN), whose scales γ are guided by W, and classifies the mean z of the
    encodings. Unlabelled samples are used only in pre-training. `PDMF.paper()` has the published
    settings. All parameters are keyword-only, and `viewlab models pdmf` lists their ranges.

    Parameters
    ----------
    latent_dim : int, default=96
        The dimension of z and ẑ.
    decoder : {"featurewise", "linear", "network"}, default="featurewise"
        The function that follows W: a piecewise linear function of each feature, the identity,
        or a neural network. With a network, the rows of W are hidden units and not features.
    nonnegative : bool, default=False
        Whether to constrain W and ẑ to be non-negative, and not to centre the data.
    ablation : {None, "Nz", "Ng", "F", "P"}, default=None
        "Nz" omits the guidance of z by ẑ, and "Ng" that of γ by W. "F" is fine-tuning only, and
        "P" is pre-training only.
    epochs : int, default=0
        The number of fine-tuning epochs. 0 derives it from the data's size.
    pretrain_epochs : int, default=0
        The number of pre-training epochs. 0 derives it from the data's size.
    hidden : int, default=128
        The width of an encoder's hidden layer.
    hidden_norm : bool, default=False
        Whether the hidden layer also has pooled normalisation (Eq. 9).
    emphasis : bool, default=True
        Whether features that separate the classes get more weight in each view's PCA.
    start : {"spectral", "random"}, default="spectral"
        The initialisation of ẑ and W. "spectral" uses the significant factors, and the other
        columns of W stay zero.
    margin_weight : float, default=0.01
        α1, the weight of the class loss of pre-training.
    near_misses : bool, default=True
        Whether that loss also penalises correctly classified samples within the margin.
    column_sparsity : float, default=0.06
        α2, the penalty that sets columns of W to zero.
    relative_sparsity : bool, default=True
        Whether the strongest columns of each dimension are exempt from that penalty.
    task_weight : float, default=1.0
        λ1, the weight of the class loss of fine-tuning.
    scale_sparsity : float, default=0.0001
        λ2, the penalty that sets entries of γ to zero.
    guide_weight : float, default=0.15
        ζ, the weight of the guidance of γ by W.
    anneal : float, default=0.2
        The fraction of fine-tuning over which the guidance by pre-training decays to zero.
    firm_guidance : bool, default=True
        Whether γ is guided throughout, and is fixed at zero where its column of W is zero.
    screen_views : bool, default=True
        Whether to down-weight views that predict the classes no better than chance.
    contrasts : bool, default=True
        Whether to add inputs for classes that only a pair of views predicts. It requires
        `components > 0`.
    kernel : bool, default=True
        Whether each encoder has a second branch, which kernel ridge regression fits. Its weight
        is selected on held-out rows. It requires `components > 0`.
    class_balance : float, default=0.2
        A class that is smaller than this fraction of the largest is weighted as if it had that
        size. With 0 all samples have the same weight, and with 1 all classes.
    fusion : {"reliability", "average"}, default="reliability"
        "reliability" down-weights a view where it is noisier than the training data. "average"
        is the unweighted mean of Eq. 12.
    doubt_labels : bool, default=True
        Whether to ignore training labels that are probably wrong.
    calibrate : bool, default=True
        Whether to calibrate the probabilities on held-out rows, and to lower them where views
        conflict.
    view_dropout : float, default=0.28
        The probability of dropping a view of a sample in a fine-tuning step.
    jitter : float, default=0.4
        The norm of the noise on the encoder inputs, relative to a typical input.
    label_smoothing : float, default=0.1
        The probability that is spread over all classes.
    learning_rate : float, default=0.022
        Adam's learning rate in fine-tuning.
    pretrain_rate : float, default=0.01
        Adam's learning rate in pre-training.
    weight_decay : float, default=0.35
        The weight decay of the encoders and the classifier.
    batch_size : int, default=0
        The number of samples in a step. 0 derives it from the data's size, for each stage.
    components : int, default=64
        The number of principal components of each view. 0 keeps every feature.
    evidence : bool, default=True
        Whether to mask the views that the audit flags as flat or mismatched.
        It requires `components > 0`.
    scaling : {"adaptive", "standard", "robust"}, default="adaptive"
        How the features are scaled. See `Scaler`.
    log1p : sequence of str or None, default=None
        The views to transform with log(1 + x).
    most_variable : mapping of str to int or None, default=None
        The number of highest-variance features to keep, by view.
    random_state : int, RandomState, Generator or None, default=None
        The seed. On a CPU with the same number of threads, it reproduces a fit exactly.
    device : str, default="auto"
        The torch device. "auto" selects CUDA, then Apple MPS, then the CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.
    relations_ : list of ndarray of shape (n_features_v, latent_dim), or None for PDMF-F
        Each view's W. It is in the data's units with the linear decoder, and otherwise in
        standard deviations.
    strength_ : ndarray of shape (n_views, latent_dim), or None for PDMF-F
        w̄ of Eq. 11: the mean magnitude of each column of W, in units that all views share.
    pretrained_ : ndarray of shape (n_samples, latent_dim), or None for PDMF-F
        The ẑ of each training sample.
    scales_ : ndarray of shape (n_views, latent_dim), or None for PDMF-P
        The MSBN scales γ.
    guidance_ : ndarray of shape (n_views, latent_dim), or None for PDMF-F and PDMF-P
        sigmoid(a w̄ + b), the target of γ.
    contributions_ : ndarray of shape (n_views, latent_dim), or None for PDMF-P
        The standard deviation of each view's encoding over the training samples. It shows
        whether an encoder has compensated for a small scale.
    history_ : dict
        The value of each loss term at each step, as `history_[stage][term][step]`.

    References
    ----------
    Xu et al., "Progressive Deep Multi-View Comprehensive Representation Learning", AAAI 2023.

    Examples
    --------
    >>> import viewlab as vl
    >>> data = vl.load("handwritten")
    >>> model = vl.PDMF(random_state=0).fit(data, data.labels)
    >>> model.predict_proba(data).shape, model.scales_.shape
    ((2000, 10), (6, 96))
    """

    RESULTS = (
        "classes_",
        "relations_",
        "strength_",
        "pretrained_",
        "scales_",
        "guidance_",
        "contributions_",
    )

    def predict_proba(self, views: ViewsLike) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
            The unscaled views. A training view that a dict omits is treated as missing.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        _, probabilities, _ = self._predict_outputs(self._read_views(views))
        return probabilities

    def trust(self, views: ViewsLike) -> np.ndarray:
        """Return the weight of each view in each sample's prediction.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)

        Returns
        -------
        ndarray of shape (n_samples, n_views)
            About 1 for a clean view, and NaN for a missing one.
        """
        _, _, view_weights = self._predict_outputs(self._read_views(views))
        return view_weights

    def view_variance(self, data: ViewsLike) -> ExplainedVariance:
        """Infer the ẑ of new samples, and the variance that each of its dimensions explains.

        Parameters
        ----------
        data : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)

        Returns
        -------
        latent : ndarray of shape (n_samples, latent_dim)
            ẑ.
        explained : ndarray of shape (n_views, latent_dim) or None
            The fraction of each view's variance; NaN for a view that all samples lack. It is
            None if the rows of W are not features, as with `decoder="network"`.
        """
        views = self._read_views(data)
        with self._use_device():
            projected = self.network_.axes.project(self.scaler_, views)
            projected = mask_views(projected, self._audit_new_samples(views, projected))
            z, explained = inference.compute_explained_variance(
                self.network_, self.scaler_, views, projected, self, self.seed_
            )
            has_loadings = Output.LOADINGS in self.outputs
            return ExplainedVariance(
                z.cpu().numpy(), explained.cpu().numpy() if has_loadings else None
            )

    def view_relations(self) -> ViewRelations:
        """Return `relations_`, `strength_` and `pretrained_` in the form that a run stores."""
        return ViewRelations(
            self.relations_, self.strength_, self.pretrained_, self.has_screened_factors
        )

    def get_view_scales(self) -> ViewScales:
        """Return `scales_`, `contributions_` and `guidance_` in the form that a run stores."""
        return ViewScales(self.scales_, self.contributions_, self.guidance_)

    def compute_representation(self, data: Dataset, fit_mask: np.ndarray) -> Representation:
        """Return z, the view weights and the probabilities of `data`, from one forward pass."""
        z, probabilities, view_weights = self._predict_outputs(self._read_views(data))
        return Representation(z, trust=view_weights, probabilities=probabilities)

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        class_codes, self.classes_ = encode_labels(y, self.schema_.n_samples, "PDMF")
        super()._fit(views, class_codes, progress)

    def _build_network(self) -> Network:
        return Network(self, self.schema_.widths, self.schema_.n_samples, len(self.classes_))

    def _estimate_step_memory(self, y: Any, trainer: Trainer) -> list[StepMemory]:
        feature_count = sum(self.schema_.widths)
        hidden_units = (len(self.schema_.widths) * self.hidden, f"hidden={self.hidden}", "hidden")
        features = (feature_count, f"{feature_count:,} features", "most_variable")
        steps = []
        if self.ablation != "F":
            row_count = batch_schedule.count_pretraining_rows(self, len(y), feature_count)
            batches = batch_schedule.plan_pretraining(self, row_count, feature_count, trainer)
            steps.append(StepMemory("pre-training", batches.batch_size, *features))
            if self.decoder == "network":
                steps.append(StepMemory("pre-training", batches.batch_size, *hidden_units))
        if self.ablation != "P":
            batches = batch_schedule.plan_fine_tuning(self, int((y >= 0).sum()), trainer)
            steps.append(StepMemory("fine-tuning", batches.batch_size, *hidden_units))
        return steps

    def _train(self, views: list[np.ndarray], y: Any, trainer: Trainer) -> None:
        network = self.network_
        labels = torch.tensor(y, device=trainer.device)
        groups = None if self.groups_ is None else labels.new_tensor(self.groups_)
        data = self._fit_preprocessing(views, labels, trainer)
        contrasts = None
        if network.contrasts is not None:
            shuffled_rows = trainer.sample_indices(len(labels), len(labels))
            contrasts = network.fit_contrasts(data, labels, shuffled_rows)
        if self.doubt_labels:
            labels = self._remove_label_errors(data, labels)
        initialize_weights(network, trainer.randn)

        # The results of a stage that the ablation omits remain None.
        self.relations_: Any = None
        self.strength_: Any = None
        self.pretrained_: Any = None
        self.scales_: Any = None
        self.guidance_: Any = None
        self.contributions_: Any = None
        z_hat = None
        if self.ablation != "F":
            z_hat = self._pretrain(views, data, labels, groups, trainer)
        if self.ablation != "P":
            self._fine_tune(data, contrasts, labels, groups, z_hat, trainer)

    def _fit_preprocessing(
        self, views: list[np.ndarray], y: Tensor, trainer: Trainer
    ) -> ProjectedViews:
        """Fit the auditor, the scaler and the input transform, and return the projected views."""
        network = self.network_
        # The linear decoder's W is in the data's units, so the scaling must be linear too.
        needs_linear_scaling = self.scaling == "adaptive" and self.decoder == "linear"
        scaling = "robust" if needs_linear_scaling else self.scaling
        flags, inlier_mask = self._audit_training_views(views, y.cpu().numpy())
        self._fit_scaler(views, scaling, inlier_mask)
        input_transform.fit_input_transform(network, self.scaler_, views, y, self, trainer)
        return mask_views(network.axes.project(self.scaler_, views), flags)

    def _remove_label_errors(self, data: ProjectedViews, y: Tensor) -> Tensor:
        """If any label is flagged, replace with -1 each that is more likely wrong than right."""
        network = self.network_
        is_used = data.view_weights * network.relevance > 0.5
        embeddings = data.x * (network.axes.variance + 0.05) ** -0.25 * is_used  # half-whitened
        scores = score_labels(embeddings, y, AuditConfig(), Trainer(y.device, self.seed_))
        if scores is None:
            return y
        is_flagged = reject_benjamini_hochberg(scores.p_values.cpu().numpy(), DEFAULT_FDR)
        return y.masked_fill(scores.error_probability > 0.5, -1) if is_flagged.any() else y

    def _pretrain(
        self,
        views: list[np.ndarray],
        data: ProjectedViews,
        y: Tensor,
        groups: Tensor | None,
        trainer: Trainer,
    ) -> Tensor:
        """Pre-train, on a subsample if the data is large, and return the ẑ of every sample."""
        network, widths = self.network_, self.schema_.widths
        row_count = batch_schedule.count_pretraining_rows(self, len(y), sum(widths))
        is_subsampled = row_count < len(y)
        rows: Any = trainer.sample_indices(len(y), row_count) if is_subsampled else slice(None)
        if is_subsampled:
            views = [view[rows.cpu().numpy()] for view in views]
        x, view_weights = input_transform.build_decoder_targets(
            network, self.scaler_, views, data[rows], self
        )
        del views  # free the subsample
        groups = None if groups is None else groups[rows]
        z_hat, W = compute_initial_factors(network, x, view_weights, groups, self, trainer)
        network.decoder.set_relations(W)
        del W
        z_hat = pretrain(network.decoder, z_hat, x, view_weights, y[rows], self, trainer)
        if is_subsampled:
            z_hat = inference.extrapolate_latents(z_hat, rows, data, self.nonnegative)

        unit = network.unit[:, None] if self.decoder == "linear" else 1
        relations = (network.decoder.relations * unit).split(widths)
        self.relations_ = [block.cpu().numpy() for block in relations]
        self.strength_ = network.decoder.compute_strength().cpu().numpy()
        self.pretrained_ = z_hat.cpu().numpy()
        return z_hat

    def _fine_tune(
        self,
        data: ProjectedViews,
        contrasts: Tensor | None,
        y: Tensor,
        groups: Tensor | None,
        z_hat: Tensor | None,
        trainer: Trainer,
    ) -> None:
        """Fine-tune on the labelled samples, and freeze the network."""
        network = self.network_
        rows = (y >= 0).nonzero()[:, 0]
        contrasts, groups, z_hat = (
            None if tensor is None else tensor[rows] for tensor in (contrasts, groups, z_hat)
        )
        x, view_weights = input_transform.build_encoder_inputs(network, data[rows], self, contrasts)
        guidance = fine_tune(network, x, view_weights, y[rows], groups, z_hat, self, trainer)

        subsample = trainer.sample_indices(len(rows), MAX_FIT_ROWS)
        x, view_weights = x[:, subsample], view_weights[:, subsample]
        finalize_training(network, lambda: network.encode(x))
        contributions = inference.compute_view_contributions(network, x, view_weights)
        self.scales_ = network.msbn.scale[:, 0].cpu().numpy().copy()
        self.contributions_ = contributions.cpu().numpy()
        self.guidance_ = None if z_hat is None else guidance.cpu().numpy()

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        return self._predict_outputs(views)[0]

    def _predict_outputs(self, views: list[np.ndarray]) -> list[np.ndarray]:
        """Return z, the probabilities and the view weights, computed in chunks of rows."""
        network = self.network_
        chunks = []
        with self._use_device():
            row_count = views[0].shape[0]
            for rows in iter_row_chunks(row_count, network.cells_per_row, network.unit.device):
                batch = [view[rows] for view in views]
                data = network.axes.project(self.scaler_, batch)
                flags = self._audit_new_samples(batch, data)
                outputs = inference.predict_samples(
                    network, self.scaler_, batch, data, flags, self, self.seed_
                )
                chunks.append([output.cpu().numpy() for output in outputs])
        return [np.concatenate(output_chunks) for output_chunks in zip(*chunks, strict=True)]
