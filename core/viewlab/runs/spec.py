"""`RunSpec`: the immutable description of a run, and the run id that is derived from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from viewlab.corruptions import Corruption
from viewlab.errors import RunError
from viewlab.models.custom.custom_spec import CustomModelSpec, to_literal
from viewlab.models.protocols import PRESETS, ModelSpec, Output
from viewlab.models.registry import MODELS
from viewlab.settings import MAX_SEED, define_setting

DISABLED_KEYWORD = "none"  # stands for `split=False` or `groups=False` in flags, URLs and studies

# Each version is part of the id of the runs that use the stage. Increment one when a change alters
# the outputs of a run, as tests/integration/test_golden_outputs.py requires. Models declare their
# versions in the registry, and corruptions in their classes.
STAGE_VERSIONS = {
    "split": 2,  # groups, folds and the rows that each fold holds out
    "preprocessing": 2,  # feature selection and scaling
    "fit": 1,  # the rows, labels and settings that a model receives, and the shared trainer
    "evaluation": 3,  # the arrays that are collected from a fitted model
    "audit": 4,
}


def compute_digest(record: Mapping[str, Any]) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of the JSON-serialisable `record`."""
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """The data, corruptions, model, settings and seed of a run.

    The constructor validates nothing. Use `viewlab.runs.spec_builder.build_run_spec`.

    Attributes
    ----------
    dataset, fingerprint : str
        The name of the dataset, and the hash of its contents.
    model : str
        A key of the model registry, or the name of a custom estimator.
    custom_model : CustomModelSpec or None
        The description of the model, if it is a custom estimator.
    settings : mapping
        The model's settings that differ from those of `preset`.
    views : tuple of str
        The views to use. Empty means all.
    log1p : tuple of str
        The views that are transformed with log(1 + x).
    most_variable : mapping of str to int
        The number of features to keep, by view.
    split, groups : str, False or None
        The annotation that holds the split, and the one that holds the subjects. None detects
        the column, and False disables it.
    """

    dataset: str
    fingerprint: str
    model: str = "dua-nets"
    custom_model: CustomModelSpec | None = None
    preset: str = define_setting(
        "default", "default: viewlab's recommended settings. paper: as published.", choices=PRESETS
    )
    settings: Mapping[str, Any] = field(default_factory=dict)
    corruptions: tuple[Corruption, ...] = ()
    views: tuple[str, ...] = ()
    log1p: tuple[str, ...] = ()
    most_variable: Mapping[str, int] = field(default_factory=dict)
    seed: int = define_setting(0, "The seed of the split and the model.", 0, MAX_SEED, label="Seed")
    split: str | bool | None = None
    groups: str | bool | None = None
    test_share: float = define_setting(
        0.2, "The fraction of labelled samples that is held out.", 0.01, 0.9, label="Test share"
    )
    unused_share: float = define_setting(
        0.0, "A further fraction for neither training nor testing.", 0, 0.5, label="Unused share"
    )
    knn: int = define_setting(
        3, "The number of neighbours in the kNN accuracy.", 1, 100, label="Neighbours"
    )
    n_clusters: int = define_setting(
        0,
        "The number of clusters of the embedding. 0 estimates it, for data without labels.",
        0,
        1000,
        label="Clusters",
    )
    device: str = "auto"

    @classmethod
    def from_record(cls, record: Mapping[str, Any], payload: str | None = None) -> "RunSpec":
        """Invert `to_record`. Training a custom estimator requires its serialised `payload`."""
        values = dict(record)
        custom_record = values.pop("own", None)
        if not custom_record and record["model"] not in MODELS:
            raise RunError(f"This viewlab has no model {record['model']!r}.")
        values |= {
            "custom_model": custom_record and CustomModelSpec.from_record(custom_record, payload),
            "settings": {name: to_literal(value) for name, value in record["settings"].items()},
            "corruptions": tuple(Corruption(**corruption) for corruption in record["corruptions"]),
            "views": tuple(record["views"]),
            "log1p": tuple(record["log1p"]),
        }
        return cls(**values)

    def to_record(self) -> dict[str, Any]:
        """Return the spec as the JSON-serialisable dict that is stored."""
        return {
            "dataset": self.dataset,
            "fingerprint": self.fingerprint,
            "own": self.custom_model and self.custom_model.to_record(),
            **self.get_arguments(),
            "corruptions": [corruption.to_record() for corruption in self.corruptions],
        }

    @classmethod
    def from_request(cls, request: Mapping[str, Any]) -> "RunSpec":
        """Invert `to_request`. Raise a `RunError` if the sender computed a different id."""
        spec = cls.from_record(request["spec"], request["payload"])
        if spec.id != request["id"]:
            raise RunError(
                "This worker has a different version of the training code than the program that "
                "requested the run. Install the same viewlab on both, and restart them."
            )
        return spec

    def to_request(self) -> dict[str, Any]:
        """Return the message that asks a worker to compute this run."""
        custom_model = self.custom_model
        payload = custom_model.get_payload() if custom_model and custom_model.get_payload else None
        return {"id": self.id, "spec": self.to_record(), "payload": payload}

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments from which `build_run_spec` builds this spec."""
        derived = ("dataset", "fingerprint", "custom_model")
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in derived}

    @property
    def model_spec(self) -> ModelSpec:
        return self.custom_model or MODELS[self.model]

    @cached_property
    def outputs(self) -> frozenset[Output]:
        """The outputs that the model declares under these settings."""
        return self.model_spec.get_outputs(self.preset, self.settings)

    @property
    def is_audited(self) -> bool:
        """Whether the run's result includes an audit of the data."""
        return bool(self.outputs & {Output.UNCERTAINTY, Output.TRUST})

    @cached_property
    def versions(self) -> tuple[str, ...]:
        """The versions of the model, the corruptions and the pipeline stages that the run uses."""
        stages = [stage for stage in STAGE_VERSIONS if stage != "audit" or self.is_audited]
        return (
            f"model {self.model_spec.get_version()}",
            *(f"{corruption.kind} {corruption.version}" for corruption in self.corruptions),
            *(f"{stage} {STAGE_VERSIONS[stage]}" for stage in stages),
        )

    @cached_property
    def id(self) -> str:
        """A hash of the spec, the preset's values and `versions`, but not the dataset's name."""
        record = self.to_record() | {"dataset": None, "own": None, "versions": self.versions}
        return compute_digest(record | {"defaults": self.model_spec.get_defaults(self.preset)})

    @property
    def model_title(self) -> str:
        """The model, its preset, and the settings that differ from the preset."""
        changes = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        if not changes:
            return self.model_spec.format_title(self.preset)
        preset = f"{self.preset}, but " if self.model_spec.paper_settings else ""
        return f"{self.model_spec.title} ({preset}{changes})"

    @property
    def corruption_title(self) -> str:
        return "; ".join(map(str, self.corruptions)) or "no noise"

    @property
    def non_default_fields(self) -> dict[str, str]:
        """The formatted non-default fields that neither of the two titles shows, by name."""
        in_titles = ("model", "preset", "settings", "corruptions")
        formatted = {
            name: _format_value(value)
            for name, value in self.get_arguments().items()
            if name not in in_titles and value != DEFAULT_ARGUMENTS[name]
        }
        if any(corruption.seed for corruption in self.corruptions):
            formatted["noise seed"] = _format_value(tuple(c.seed for c in self.corruptions))
        return formatted

    def __str__(self) -> str:
        details = "".join(f", {name} {value}" for name, value in self.non_default_fields.items())
        return f"{self.model_title} on {self.dataset}, {self.corruption_title}{details}"


DEFAULT_ARGUMENTS = RunSpec(dataset="", fingerprint="").get_arguments()


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        value = tuple(f"{count} of {view}" for view, count in value.items())
    if isinstance(value, tuple):
        return " + ".join(map(str, value))
    return DISABLED_KEYWORD if value is False else str(value)
