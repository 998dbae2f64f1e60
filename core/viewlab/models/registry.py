"""The registry of built-in models, and the lookup of any model by name.

This module imports no torch. Looking up a name never imports the module that it refers to.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from viewlab.errors import SettingError
from viewlab.models.baselines.settings import (
    AutoencoderSettings,
    CENSettings,
    ClassifierSettings,
    ComponentSettings,
    DeepCCASettings,
    EvidentialSettings,
    LateFusionSettings,
    MDcRSettings,
    PCASettings,
    QMFSettings,
    SpectralSettings,
)
from viewlab.models.custom import discovery
from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.models.protocols import ModelSpec, Output
from viewlab.models.settings import ModelSettings
from viewlab.settings import Setting, get_setting_specs


@dataclass(frozen=True, kw_only=True)
class BuiltinModelSpec(ModelSpec):
    """An entry of the registry.

    Attributes
    ----------
    version : int
        The version of the model's outputs, which is part of a run's id.
    estimator_path : str
        The estimator's class, as `module:Class`. `build` imports it.
    settings_class : type
        The settings class that the estimator inherits.
    fixed_settings : dict
        The settings that define this variant of the estimator. A user cannot change them.
    """

    version: int
    estimator_path: str
    settings_class: type[ModelSettings]
    fixed_settings: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def options(self) -> dict[str, Setting]:
        return {
            name: setting
            for name, setting in get_setting_specs(self.settings_class).items()
            if name not in self.fixed_settings
        }

    @property
    def paper_settings(self) -> Mapping[str, Any]:
        return self.settings_class.PAPER_SETTINGS

    def get_outputs(self, preset: str, settings: Mapping[str, Any]) -> frozenset[Output]:
        return self.settings_class(**self._merge_settings(preset, settings)).outputs

    def get_version(self) -> str:
        return str(self.version)

    def build(self, preset: str, settings: Mapping[str, Any], **run_parameters: Any) -> Any:
        estimator_class = resolve_name(self.estimator_path)
        return estimator_class(**self._merge_settings(preset, settings), **run_parameters)

    def get_ground_truth_settings(self, true_relations: list[Any] | None) -> dict[str, Any]:
        if not true_relations:
            return {}
        return self.settings_class.get_ground_truth_settings(true_relations[0].shape[1])

    def _merge_settings(self, preset: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.get_defaults(preset), **settings, **self.fixed_settings}


# Increment a model's version when a change alters its outputs for the same data, settings and seed,
# so that its stored runs are recomputed. A change to a base class applies to each model that
# inherits it. A refactoring or a new default needs no increment, because the id covers the
# defaults. tests/integration/test_golden_outputs.py fails if an increment is missing.
DUA_NETS_VERSION = 4
PDMF_VERSION = 4

_define_dua_nets_variant = functools.partial(
    BuiltinModelSpec,
    estimator_path="viewlab.models.dua_nets.estimator:DUANets",
    settings_class=DUANetsSettings,
    seconds_per_sample_view={"default": 1.3e-4, "paper": 2e-2},
)
_define_pdmf_variant = functools.partial(
    BuiltinModelSpec,
    estimator_path="viewlab.models.pdmf.estimator:PDMF",
    settings_class=PDMFSettings,
    uses_labels=True,
    seconds_per_sample_view={"default": 1.5e-4, "paper": 1.5e-3},
)

MODELS = {
    "dua-nets": _define_dua_nets_variant(
        title="DUA-Nets",
        summary="Needs no labels. Weights each view of each sample by its uncertainty.",
        version=DUA_NETS_VERSION,
    ),
    "r-nets": _define_dua_nets_variant(
        title="R-Nets",
        summary="DUA-Nets without uncertainty: every sample has the same weight.",
        version=DUA_NETS_VERSION,
        fixed_settings={"uncertainty": None},
    ),
    "pdmf": _define_pdmf_variant(
        title="PDMF",
        summary="Learns from labels. Separates the shared and private dimensions of the views.",
        version=PDMF_VERSION,
        fixed_settings={"ablation": None},
    ),
    "pdmf-nz": _define_pdmf_variant(
        title="PDMF-Nz",
        summary="PDMF whose fused representation is not guided by pre-training.",
        version=PDMF_VERSION,
        fixed_settings={"ablation": "Nz"},
    ),
    "pdmf-ng": _define_pdmf_variant(
        title="PDMF-Ng",
        summary="PDMF whose scales are not guided by W.",
        version=PDMF_VERSION,
        fixed_settings={"ablation": "Ng"},
    ),
    "pdmf-f": _define_pdmf_variant(
        title="PDMF-F",
        summary="PDMF with fine-tuning only.",
        version=PDMF_VERSION,
        fixed_settings={"ablation": "F"},
    ),
    "pdmf-p": _define_pdmf_variant(
        title="PDMF-P",
        summary="PDMF with pre-training only.",
        version=PDMF_VERSION,
        fixed_settings={"ablation": "P"},
    ),
    "pca": BuiltinModelSpec(
        title="PCA",
        summary="Principal components of the concatenated views.",
        version=1,
        estimator_path="viewlab.models.baselines.concatenated_pca:ConcatenatedPCA",
        settings_class=PCASettings,
    ),
    "best-view": BuiltinModelSpec(
        title="Best single view",
        summary="The view with the best cross-validated accuracy on the training rows.",
        version=1,
        estimator_path="viewlab.models.baselines.concatenated_pca:BestView",
        settings_class=PCASettings,
        uses_labels=True,
    ),
    "noisy-view": BuiltinModelSpec(
        title="Noisy view alone",
        summary="Principal components of the corrupted view only.",
        version=1,
        estimator_path="viewlab.models.baselines.concatenated_pca:ConcatenatedPCA",
        settings_class=PCASettings,
        corrupted_views_only=True,
    ),
    "svm": BuiltinModelSpec(
        title="RBF SVM",
        summary="A support vector machine on the concatenated views.",
        version=1,
        estimator_path="viewlab.models.baselines.svm:SVM",
        settings_class=ClassifierSettings,
        uses_labels=True,
    ),
    "kernel-ridge": BuiltinModelSpec(
        title="Kernel ridge",
        summary="RBF kernel ridge regression on the concatenated views, with nothing tuned.",
        version=1,
        estimator_path="viewlab.models.baselines.kernel_ridge:KernelRidge",
        settings_class=ClassifierSettings,
        uses_labels=True,
    ),
    "spectral": BuiltinModelSpec(
        title="Spectral embedding",
        summary="Eigenvectors of the neighbour graph of the concatenated views.",
        version=1,
        estimator_path="viewlab.models.baselines.spectral:Spectral",
        settings_class=SpectralSettings,
    ),
    "cca": BuiltinModelSpec(
        title="CCA",
        summary="Linear multi-view CCA.",
        version=1,
        estimator_path="viewlab.models.baselines.cca:CCA",
        settings_class=ComponentSettings,
    ),
    "dcca": BuiltinModelSpec(
        title="DCCA",
        summary="Deep CCA.",
        version=1,
        estimator_path="viewlab.models.baselines.deep_cca:DCCA",
        settings_class=DeepCCASettings,
        required_package="lightning",
        seconds_per_sample_view={"default": 1e-3},
    ),
    "dccae": BuiltinModelSpec(
        title="DCCAE",
        summary="Deep CCA with autoencoders.",
        version=1,
        estimator_path="viewlab.models.baselines.deep_cca:DCCAE",
        settings_class=DeepCCASettings,
        required_package="lightning",
        seconds_per_sample_view={"default": 1e-3},
    ),
    "late-fusion": BuiltinModelSpec(
        title="Late fusion",
        summary="A logistic regression for each view.",
        version=1,
        estimator_path="viewlab.models.baselines.late_fusion:LateFusion",
        settings_class=LateFusionSettings,
        uses_labels=True,
    ),
    "tmc": BuiltinModelSpec(
        title="TMC",
        summary="Fuses the views' evidence by Dempster's rule.",
        version=1,
        estimator_path="viewlab.models.baselines.evidential:TMC",
        settings_class=EvidentialSettings,
        uses_labels=True,
        seconds_per_sample_view={"default": 1e-3},
    ),
    "ecml": BuiltinModelSpec(
        title="ECML",
        summary="Averages the views' evidence, and penalises their conflict.",
        version=1,
        estimator_path="viewlab.models.baselines.evidential:ECML",
        settings_class=EvidentialSettings,
        uses_labels=True,
        seconds_per_sample_view={"default": 1e-3},
    ),
    "qmf": BuiltinModelSpec(
        title="QMF",
        summary="Weights each view's logits by their negative energy.",
        version=1,
        estimator_path="viewlab.models.baselines.qmf:QMF",
        settings_class=QMFSettings,
        uses_labels=True,
        seconds_per_sample_view={"default": 4e-4},
    ),
    "cen": BuiltinModelSpec(
        title="CEN",
        summary="Exchanges channels with near-zero scales between views.",
        version=1,
        estimator_path="viewlab.models.baselines.cen:CEN",
        settings_class=CENSettings,
        uses_labels=True,
        seconds_per_sample_view={"default": 5e-4},
    ),
    "ae2-nets": BuiltinModelSpec(
        title="AE2-Nets",
        summary="Nested autoencoders: one for each view, and a shared latent vector.",
        version=1,
        estimator_path="viewlab.models.baselines.ae2_nets:AE2Nets",
        settings_class=AutoencoderSettings,
        seconds_per_sample_view={"default": 2e-3},
    ),
    "dimc": BuiltinModelSpec(
        title="DIMC",
        summary="The mean of the views' autoencoder codes.",
        version=1,
        estimator_path="viewlab.models.baselines.dimc:DIMC",
        settings_class=AutoencoderSettings,
        seconds_per_sample_view={"default": 1e-3},
    ),
    "mdcr": BuiltinModelSpec(
        title="MDcR",
        summary="Linear projections that maximise the dependence between views.",
        version=1,
        estimator_path="viewlab.models.baselines.mdcr:MDcR",
        settings_class=MDcRSettings,
        seconds_per_sample_view={"default": 1e-4},
    ),
    "dmf-mvc": BuiltinModelSpec(
        title="DMF-MVC",
        summary="Deep semi-non-negative matrix factorisation.",
        version=1,
        estimator_path="viewlab.models.baselines.dmf_mvc:DMFMVC",
        settings_class=ComponentSettings,
        seconds_per_sample_view={"default": 2e-4},
    ),
    "rmsl": BuiltinModelSpec(
        title="RMSL",
        summary="Subspace learning from each view's self-representation.",
        version=1,
        estimator_path="viewlab.models.baselines.rmsl:RMSL",
        settings_class=ComponentSettings,
        seconds_per_sample_view={"default": 5e-4},
    ),
}


def get_model_titles() -> dict[str, str]:
    """Return the title of every model that the app can offer, by name."""
    builtin_titles = {name: model.title for name, model in MODELS.items()}
    custom_titles = {name: name for name in discovery.get_import_paths() if name not in MODELS}
    return builtin_titles | custom_titles


def find_model(name: str) -> ModelSpec:
    """Look up a built-in model, or a custom model that is available to this process.

    Parameters
    ----------
    name : str
        A key of `MODELS`, or the name of a custom model.

    Returns
    -------
    ModelSpec

    Raises
    ------
    SettingError
        If no such model is available.
    """
    if model := MODELS.get(name) or discovery.find_custom_model(name):
        return model
    if discovery.INSTANCE_SEPARATOR in name:
        class_name = name.partition(discovery.INSTANCE_SEPARATOR)[0]
        raise SettingError(
            f"{class_name} was passed as an estimator instance in Python, so only that program "
            "can train it."
        )
    if ":" in name:
        raise SettingError(
            f"The model {name!r} is not offered here. To use it in the app, pass it to --models "
            "when you start viewlab."
        )
    raise SettingError(
        f"There is no model {name!r}. Choose from: {', '.join(get_model_titles())}. Specify a "
        "custom estimator as package.module:Class."
    )
