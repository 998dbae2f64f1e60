"""DUA-Nets as a scikit-learn estimator. The objective is in `network.py`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError
from viewlab.models.dua_nets.inference import embed_samples
from viewlab.models.dua_nets.network import Network
from viewlab.models.dua_nets.rate_schedule import plan_stages
from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.models.dua_nets.training import train_network
from viewlab.models.network_estimator import NetworkEstimator, StepMemory
from viewlab.models.protocols import Representation
from viewlab.models.view_masking import ViewFlags, mask_views
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.feature_schema import ViewsLike


@dataclass(kw_only=True, eq=False, repr=False)
class DUANets(DUANetsSettings, NetworkEstimator):
    """Unsupervised fusion of views, with an uncertainty for each view of each sample.

    Each sample has a latent vector h, from which a decoder f_v reconstructs each view x_v. The
    fit minimises Σ_v (x_v − f_v(h))² / 2σ_v² + ln σ_v, so a view that cannot be reconstructed
    gets a large σ and has little influence on h. `DUANets.paper()` has the published settings.
    All parameters are keyword-only, and `viewlab models dua-nets` lists their ranges.

    Parameters
    ----------
    latent_dim : int, default=32
        The dimension of h.
    uncertainty : {"residual", "network", None}, default="residual"
        How σ is estimated: as the root mean squared residual, or by the paper's network g(h).
        With None, all samples of a view share one σ, which is R-Nets.
    epochs : int, default=24
        The number of epochs that minimise the negative log-likelihood.
    warmup_epochs : int, default=0
        The number of initial epochs that minimise the squared error.
    hidden : int, default=64
        The width of a decoder's first hidden layer.
    depth : int, default=1
        The number of hidden layers, each half as wide as the previous one.
    batch_norm : bool, default=False
        Whether the hidden layers have batch normalisation.
    floor : float, default=0.6
        The variance that is added to σ², which bounds the weight of any view.
    balance : bool, default=True
        Whether to weight each view by its total signal, instead of equally.
    sphere : bool, default=True
        Whether to constrain h to a sphere.
    jitter : float, default=0.4
        The standard deviation of the noise that is added to h before decoding.
    start : {"spectral", "random"}, default="spectral"
        Whether h starts at the principal components of all views, or near zero.
    neighbours : int, default=12
        The number of neighbours that the prior pulls each h towards.
    prior_weight : float, default=2.0
        The weight of the neighbour prior. 0 disables it.
    learning_rate : float, default=0.045
        Adam's learning rate for the decoders.
    latent_rate : float, default=0.15
        Adam's learning rate for h.
    schedule : {"ramp", "steps"}, default="ramp"
        The learning rate schedule: a plateau and a decay, or the authors' step decay.
    batch_size : int, default=0
        The number of samples in a step. 0 derives it from the number of samples.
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
    embedding_ : ndarray of shape (n_samples, latent_dim)
        The h of each training sample.
    uncertainty_ : ndarray of shape (n_samples, n_views)
        σ, in standard deviations of the view's clean features; NaN where the view is missing.
        With `evidence`, it is the leave-one-out estimate. For R-Nets, which does not use it, it
        is the root mean squared residual.
    trust_ : ndarray of shape (n_samples, n_views)
        The weight of each view in h, where a typical view has 1; NaN where the view is missing.
    history_ : dict
        The value of each loss term at each step, as `history_[stage][term][step]`.

    References
    ----------
    Geng, Han, Zhang and Hu, "Uncertainty-Aware Multi-View Representation Learning", AAAI 2021.

    Examples
    --------
    >>> import viewlab as vl
    >>> model = vl.DUANets(random_state=0).fit(vl.load("handwritten"))
    >>> model.embedding_.shape, model.uncertainty_.shape
    ((2000, 32), (2000, 6))
    """

    RESULTS = ("embedding_", "uncertainty_", "trust_")

    def fit_transform(self, views: ViewsLike, y: object = None, **fit_params: Any) -> Any:
        """Fit the model, and return `embedding_`.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
        y : ignored
        **fit_params
            The keyword arguments of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, latent_dim)
            Or a DataFrame, as `set_output` specifies.
        """
        return self._wrap_output(self.fit(views, **fit_params).embedding_, views)

    def transform(self, views: ViewsLike, *, return_uncertainty: bool = False) -> Any:
        """Infer the h of each sample, with the decoders fixed.

        With `evidence`, a training sample is recognised and gets its results from training.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
            The unscaled views. A training view that a dict omits is treated as missing.
        return_uncertainty : bool, default=False
            Whether to return `(embedding, uncertainty)`.

        Returns
        -------
        embedding : ndarray of shape (n_samples, latent_dim)
            Or a DataFrame, as `set_output` specifies.
        uncertainty : ndarray of shape (n_samples, n_views)
            σ, as in `uncertainty_`. It is returned only with `return_uncertainty`.
        """
        h, uncertainty, _ = self._infer_outputs(self._read_views(views))
        embedding = self._wrap_output(h, views)
        return (embedding, uncertainty) if return_uncertainty else embedding

    def inverse_transform(self, embedding: Any) -> list[np.ndarray]:
        """Reconstruct every view from `embedding`.

        Parameters
        ----------
        embedding : array-like of shape (n_samples, latent_dim)

        Returns
        -------
        list of ndarray of shape (n_samples, n_features_v)
            The output of each view's decoder, in the units of the data.
        """
        check_is_fitted(self, "history_")
        embedding = np.asarray(embedding, np.float32)
        if embedding.shape[1:] != self.embedding_.shape[1:]:
            raise DataError(
                f"embedding must have shape (n_samples, {self.embedding_.shape[1]}), "
                f"not {embedding.shape}."
            )
        with self._use_device():
            scores = self.network_.decode(torch.tensor(embedding, device=self.device_))
            return [
                self.scaler_.inverse_transform_view(index, pca.inverse_project(scores[index]))
                for index, pca in enumerate(self.network_.axes)
            ]

    def compute_representation(self, data: Dataset, fit_mask: np.ndarray) -> Representation:
        """Return the training results where `fit_mask` is true, and inferred ones elsewhere."""
        outputs = self._get_training_outputs()
        if not fit_mask.all():
            new_outputs = self._infer_outputs(self._read_views(data[~fit_mask]))
            original_order = np.argsort(np.argsort(~fit_mask, kind="stable"))
            outputs = [
                np.concatenate(pair)[original_order]
                for pair in zip(outputs, new_outputs, strict=True)
            ]
        return Representation(*outputs) if self.uncertainty else Representation(outputs[0])

    def _build_network(self) -> Network:
        return Network(self, self.schema_.widths, self.schema_.n_samples)

    def _estimate_step_memory(self, y: Any, trainer: Trainer) -> list[StepMemory]:
        steps = []
        for stage in plan_stages(self, self.schema_.n_samples, trainer):
            decoders_per_view = 2 if self.uncertainty == "network" and not stage.is_warmup else 1
            unit_count = len(self.schema_.widths) * decoders_per_view * sum(self.hidden_widths)
            batch_size = stage.batches.batch_size
            steps.append(
                StepMemory(stage.name, batch_size, unit_count, f"hidden={self.hidden}", "hidden")
            )
        return steps

    def _train(self, views: list[np.ndarray], y: Any, trainer: Trainer) -> None:
        network = self.network_
        flags, inlier_mask = self._audit_training_views(views, None)
        self._fit_scaler(views, self.scaling, inlier_mask)
        network.axes.fit(self.scaler_, views, trainer.randn)
        data = self._mask_flagged_views(network.axes.project(self.scaler_, views), flags)
        if network.training_rows is not None:
            network.training_rows.fit(data, self.scaler_)
        network.fit_loss_weights(self.schema_.widths, self.floor)
        outputs = train_network(network, data, self, trainer)
        self.embedding_, self.uncertainty_, self.trust_ = (x.cpu().numpy() for x in outputs)

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        return self._infer_outputs(views)[0]

    def _get_training_outputs(self) -> list[np.ndarray]:
        return [self.embedding_, self.uncertainty_, self.trust_]

    def _infer_outputs(self, views: list[np.ndarray]) -> list[np.ndarray]:
        """Return h, σ and the view weights. A recognised training sample gets its stored ones."""
        network = self.network_
        with self._use_device():
            data = network.axes.project(self.scaler_, views)
            if network.training_rows is None:
                return self._embed_new_samples(views, data)
            training_rows = network.training_rows.find_rows(data)[-1].cpu().numpy()  # -1 if new
            outputs = [output[training_rows.clip(0)] for output in self._get_training_outputs()]
            if len(new_rows := np.flatnonzero(training_rows < 0)):
                new_data = data[torch.from_numpy(new_rows).to(self.device_)]
                new_outputs = self._embed_new_samples([view[new_rows] for view in views], new_data)
                for output, new_output in zip(outputs, new_outputs, strict=True):
                    output[new_rows] = new_output
            return outputs

    def _embed_new_samples(self, views: list[np.ndarray], data: ProjectedViews) -> list[np.ndarray]:
        data = self._mask_flagged_views(data, self._audit_new_samples(views, data))
        return [x.cpu().numpy() for x in embed_samples(self.network_, data, self, self.seed_)]

    def _mask_flagged_views(self, data: ProjectedViews, flags: ViewFlags | None) -> ProjectedViews:
        """Weight the views by their `flags`. R-Nets has the same scaler, but equal weights."""
        return mask_views(data, flags if self.uncertainty else None)
