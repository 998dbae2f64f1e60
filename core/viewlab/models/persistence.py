"""Saving and loading a fitted model as one `.npz` file of JSON and arrays, without pickle."""

import os
import warnings
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from viewlab.audit.config import AuditConfig
from viewlab.audit.view_auditor import ViewAuditor
from viewlab.errors import RunError, SettingError
from viewlab.models.network_estimator import NetworkEstimator
from viewlab.models.protocols import Output
from viewlab.models.registry import MODELS
from viewlab.nn import devices
from viewlab.preprocessing.feature_schema import FeatureSchema
from viewlab.preprocessing.scaler import Scaler
from viewlab.settings import validate_settings
from viewlab.storage.io import atomic_write, translate_read_errors
from viewlab.storage.migrations import migrate_model
from viewlab.storage.records import get_numbered_arrays, read_bundle, write_bundle

# Class name to import path. A file stores only the name, so it cannot cause any other import.
SERIALIZABLE_MODELS = {
    spec.estimator_path.partition(":")[2]: spec.estimator_path
    for spec in MODELS.values()
    if Output.MODEL_FILE in spec.get_outputs("default", {})
}
AUDITOR_PREFIX = "auditor."


def save_model(model: NetworkEstimator, path: str | os.PathLike[str]) -> None:
    """Save a fitted model to a file.

    Parameters
    ----------
    model : DUANets or PDMF
        The fitted model, on any device.
    path : str or path-like
        The file to write, conventionally with the suffix `.npz`. It is replaced atomically.

    Raises
    ------
    SettingError
        If `model` is of another class.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.
    """
    with atomic_write(Path(path)) as file:
        write_model(model, file)


def write_model(model: NetworkEstimator, file: IO[bytes]) -> None:
    """Write the fitted `model` to the open binary `file`, in the format of `save_model`."""
    class_name = _find_serializable_class_name(model)
    check_is_fitted(model, "history_")
    most_variable = model.most_variable
    if most_variable:
        most_variable = {view: int(count) for view, count in most_variable.items()}
    record = {
        "model": class_name,
        "settings": validate_settings(model),
        "log1p": model.log1p,
        "most_variable": most_variable,
        "seed": model.seed_,
        "layout": asdict(model.schema_),
        "history": model.history_,
        "constants": asdict(model.network_.constants),
        "audit_config": model.auditor_ and asdict(model.auditor_.config),
    }
    state = _collect_modules(model).state_dict()
    if model.auditor_ is not None:
        state |= model.auditor_.state_dict(prefix=AUDITOR_PREFIX)
    arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
    for name in model.RESULTS:
        value = getattr(model, name)
        if isinstance(value, list):
            arrays |= {f"{name}{index}": array for index, array in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    write_bundle(file, record, arrays)


def load_model(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Load a model that `save_model` wrote or the app exported.

    Parameters
    ----------
    path : str or path-like
    device : str, default="auto"
        The device to load the model onto. It can differ from the device that trained it.

    Returns
    -------
    DUANets or PDMF
        The fitted model.

    Raises
    ------
    RunError
        If the file is missing, corrupt, or from a newer release.

    Warns
    -----
    UserWarning
        If the model is from release 0.2.0, and so cannot test new samples for faulty views.
    """
    description = f"The model file {Path(path).name}"
    model = read_model(path, device, description, "Copy or export it again.")
    if model.lacks_auditor:
        warn_about_missing_auditor(description)
    return model


def warn_about_missing_auditor(description: str) -> None:
    """Warn that the model of `description` does not mask the faulty views of new samples."""
    warnings.warn(
        f"{description} is from release 0.2.0, and predicts without screening: a faulty view of "
        "a new sample is not masked. Screening needs the model's run and dataset, or a new fit.",
        stacklevel=3,
    )


def read_model(path: str | os.PathLike[str], device: str, description: str, repair: str) -> Any:
    """Return the model of `load_model`, without its warning. See `read_bundle` for the texts."""
    record, arrays = read_bundle(Path(path), description, RunError, repair)
    torch_device = devices.resolve_device(device)
    with translate_read_errors(description, RunError, repair):
        record, arrays = migrate_model(record, arrays)
        model_class = resolve_name(SERIALIZABLE_MODELS[record["model"]])
        model = model_class(
            random_state=record["seed"],
            device=device,
            log1p=record["log1p"],
            most_variable=record["most_variable"],
            **record["settings"],
        )
        validate_settings(model)
        for name in model.RESULTS:
            setattr(model, name, get_numbered_arrays(arrays, name.rstrip("_")) or arrays.get(name))
        model.schema_ = FeatureSchema(**record["layout"])
        model.seed_ = record["seed"]
        model.device_ = str(torch_device)
        model.history_ = record["history"]
        model.scaler_ = Scaler(device=model.device_).allocate_statistics(model.schema_)
        model.network_ = model._build_network()
        model.network_.constants = type(model.network_.constants)(**record["constants"])
        modules = _collect_modules(model)
        state = {name: torch.from_numpy(np.array(arrays[name])) for name in modules.state_dict()}
        try:
            modules.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError("the shapes of its arrays do not match its settings") from error
        model.auditor_ = record["audit_config"] and _read_auditor(
            model.schema_.widths, AuditConfig(**record["audit_config"]), arrays
        ).to(torch_device)
    modules.to(torch_device).eval().requires_grad_(False)
    return model


def _read_auditor(widths: list[int], config: AuditConfig, arrays: dict[str, Any]) -> ViewAuditor:
    """Restore an auditor. The shapes of its buffers depend on the data, so they are not preset."""
    auditor = ViewAuditor(widths, config)
    try:
        for name, array in arrays.items():
            if name.startswith(AUDITOR_PREFIX):
                module_path, _, buffer_name = name.removeprefix(AUDITOR_PREFIX).rpartition(".")
                auditor.get_submodule(module_path).register_buffer(buffer_name, torch.tensor(array))
        auditor.score_samples([np.zeros((1, width), np.float32) for width in widths])
    except (AttributeError, IndexError, RuntimeError) as error:
        raise ValueError("the arrays of its auditor are incomplete") from error
    return auditor


def _find_serializable_class_name(model: NetworkEstimator) -> str:
    """Return the key of `SERIALIZABLE_MODELS` whose class `model` is an instance of."""
    for class_name, import_path in SERIALIZABLE_MODELS.items():
        if isinstance(model, resolve_name(import_path)):
            return class_name
    raise SettingError(
        f"Only {' and '.join(SERIALIZABLE_MODELS)} can be saved, not {type(model).__name__}."
    )


def _collect_modules(model: NetworkEstimator) -> nn.Module:
    """Return the modules of `model` under the prefixes that their arrays have in a file."""
    return nn.ModuleDict({"scaler": model.scaler_.view_scalers_, "network": model.network_})
