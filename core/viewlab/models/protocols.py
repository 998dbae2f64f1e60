"""The interface between runs and models. This module imports neither torch nor NumPy.

A model declares a set of `Output` values, and a run requests only those. They determine the stored
arrays (`runs/evaluation.py`), the charts (`reporting/run_charts.py`) and the pages
(`PAGE_OUTPUTS`).

In the shapes, n is the number of samples, V of views, D of latent dimensions and C of classes, and
d_v is the number of features of view v.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from viewlab.errors import SettingError
from viewlab.settings import Setting

if TYPE_CHECKING:
    import numpy as np

PRESETS = ("default", "paper")


class Output(StrEnum):
    """An output that a model can declare. The comments name the method that computes it."""

    EMBEDDING = "embedding"  # compute_representation
    UNCERTAINTY = "uncertainty"  # compute_representation
    TRUST = "trust"  # compute_representation
    RECONSTRUCTIONS = "reconstructions"  # inverse_transform
    PREDICTIONS = "predictions"  # predict
    PROBABILITIES = "probabilities"  # predict_proba
    RELATIONS = "relations"  # view_relations
    LOADINGS = "loadings"  # view_relations, whose rows are features rather than hidden units
    SCALES = "scales"  # get_view_scales
    MODEL_FILE = "model file"  # the model is a `NetworkEstimator`, which `persistence.py` can save


class Representation(NamedTuple):
    """The per-sample outputs of a fitted model. An output that it does not declare is None.

    Attributes
    ----------
    embedding : ndarray of shape (n, D) or None
        The latent representation of each sample.
    uncertainty : ndarray of shape (n, V) or None
        The uncertainty of each view of each sample. It is NaN where the view is missing.
    trust : ndarray of shape (n, V) or None
        The weight of each view of each sample. An inlier has the weight 1.
    probabilities : ndarray of shape (n, C) or None
        The class probabilities, if the same forward pass computes them and their argmax is the
        prediction.
    """

    embedding: "np.ndarray | None"
    uncertainty: "np.ndarray | None" = None
    trust: "np.ndarray | None" = None
    probabilities: "np.ndarray | None" = None


class ViewRelations(NamedTuple):
    """The relation matrices W, which map the latent dimensions to each view.

    Attributes
    ----------
    matrices : list of ndarray of shape (d_v, D)
        The relation matrix of each view.
    strength : ndarray of shape (V, D)
        The weight of each view in each dimension.
    latent : ndarray of shape (n, D) or None
        The latent vectors that `matrices` map to the training views.
    is_screened : bool
        Whether a column is non-zero only if it is significant in a test against chance.
    """

    matrices: "list[np.ndarray]"
    strength: "np.ndarray"
    latent: "np.ndarray | None" = None
    is_screened: bool = False


class ExplainedVariance(NamedTuple):
    """The fit of the relation matrices to new samples.

    Attributes
    ----------
    latent : ndarray of shape (n, D)
        The latent vectors that the relation matrices map to the samples' views.
    explained : ndarray of shape (V, D) or None
        The fraction of each view's variance that each dimension explains.
    """

    latent: "np.ndarray"
    explained: "np.ndarray | None"


class ViewScales(NamedTuple):
    """The scales with which each view enters the fused representation.

    Attributes
    ----------
    values : ndarray of shape (V, D)
        The scale of each view in each dimension.
    contributions : ndarray of shape (V, D)
        The standard deviation that each view adds to each dimension.
    guidance : ndarray of shape (V, D) or None
        The scales that the relation matrices imply.
    """

    values: "np.ndarray"
    contributions: "np.ndarray"
    guidance: "np.ndarray | None" = None


# The result pages that require at least one of a set of outputs. The embeddings page requires none,
# because it can project the raw views.
PAGE_OUTPUTS = {
    "relations": {Output.RELATIONS, Output.SCALES},
    "uncertainty": {Output.UNCERTAINTY, Output.TRUST},
}


def list_result_pages(outputs: frozenset[Output]) -> list[str]:
    """Return the names of the result pages that apply to `outputs`, the most specific first."""
    return [page for page, required in PAGE_OUTPUTS.items() if required & outputs] + ["embeddings"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The description of a model that forms, runs and studies use without importing its code.

    Attributes
    ----------
    title, summary : str
        The display name, and a one-line description.
    uses_labels : bool
        Whether `fit` receives the labels.
    corrupted_views_only : bool
        Whether the model receives only the views that the run corrupts.
    required_package : str
        The name of an optional dependency that the model imports, or an empty string.
    seconds_per_sample_view : mapping of str to float
        The training time per sample and view on one core, by preset. Runtime estimates use it only
        until a run of the same model on the same data has finished.
    """

    title: str
    summary: str
    uses_labels: bool = False
    corrupted_views_only: bool = False
    required_package: str = ""
    seconds_per_sample_view: Mapping[str, float] = field(default_factory=lambda: {"default": 5e-5})

    @property
    def options(self) -> dict[str, Setting]:
        """The settings that a user can change, by name."""
        raise NotImplementedError

    @property
    def paper_settings(self) -> Mapping[str, Any]:
        """The settings of the "paper" preset. They are empty if the model has no such preset."""
        return {}

    def get_outputs(self, preset: str, settings: Mapping[str, Any]) -> frozenset[Output]:
        """Return the outputs that the model declares under `preset` and `settings`."""
        raise NotImplementedError

    def get_version(self) -> str:
        """Return the version of the model's code, which is part of a run's id."""
        raise NotImplementedError

    def build(self, preset: str, settings: Mapping[str, Any], **run_parameters: Any) -> Any:
        """Construct the model's estimator.

        Parameters
        ----------
        preset : {"default", "paper"}
            The preset that provides the defaults.
        settings : mapping
            The settings that override those of `preset`.
        **run_parameters
            The run's `random_state`, `device`, `log1p` and `most_variable`.

        Returns
        -------
        MultiViewEstimator
            An unfitted estimator.
        """
        raise NotImplementedError

    def get_ground_truth_settings(
        self, true_relations: "list[np.ndarray] | None"
    ) -> dict[str, Any]:
        """Return the settings that make the relation matrices comparable to `true_relations`."""
        return {}

    def get_option(self, name: str) -> Setting:
        """Return the setting called `name`, or raise a `SettingError`."""
        if name not in self.options:
            valid_names = ", ".join(self.options) or "none"
            raise SettingError(
                f"{self.title} has no setting {name!r}. Its settings: {valid_names}."
            )
        return self.options[name]

    def get_defaults(self, preset: str) -> dict[str, Any]:
        """Return the value of every setting under `preset`."""
        overrides = self.paper_settings if preset == "paper" else {}
        return {name: overrides.get(name, option.default) for name, option in self.options.items()}

    def format_title(self, preset: str) -> str:
        """Return the title, followed by `preset` if the model has more than one preset."""
        return f"{self.title} ({preset})" if self.paper_settings else self.title
