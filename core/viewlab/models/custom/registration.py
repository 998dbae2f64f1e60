"""Resolves the `model` argument of the library or the command line to a name that runs can use.

Importing a class runs its code, so no input from a browser may reach this module.
"""

import contextlib
import functools
import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from viewlab.errors import SettingError
from viewlab.models.custom import discovery
from viewlab.models.custom.custom_spec import CustomModelSpec, to_literal
from viewlab.models.custom.fingerprint import Fingerprint, is_importable
from viewlab.models.protocols import PRESETS
from viewlab.models.registry import MODELS, find_model
from viewlab.settings import get_non_default_values


class RegisteredModel(NamedTuple):
    """The arguments of a run that reproduce a model.

    Attributes
    ----------
    name : str
        A name that `find_model` resolves.
    settings : dict
        The estimator's parameters that differ from that model's defaults.
    run_fields : dict
        The fields of `RunSpec`, such as `seed`, that an instance of a built-in estimator holds.
    """

    name: str
    settings: dict[str, Any]
    run_fields: dict[str, Any]


def register_model(model: Any) -> RegisteredModel:
    """Make `model` available to the runs of this process.

    Parameters
    ----------
    model : str, type or estimator
        The name of a built-in or installed model, a `package.module:Class` to import, a class whose
        constructor requires no arguments, or an estimator.

    Returns
    -------
    RegisteredModel

    Raises
    ------
    SettingError
        If `model` cannot be imported or instantiated, or is not an estimator.
    """
    if not isinstance(model, str):
        estimator = _instantiate_class(model) if isinstance(model, type) else model
        return _match_builtin_model(estimator) or _register_estimator(estimator)
    if model not in MODELS and (":" in model or model in discovery.get_import_paths()):
        estimator_class = _import_class(discovery.get_import_paths().get(model, model))
        discovery.registered_models[model] = _build_model_spec(_instantiate_class(estimator_class))
    find_model(model)  # raises an error for an unknown name
    return RegisteredModel(model, {}, {})


def _import_class(import_path: str) -> type:
    if (working_directory := str(Path.cwd())) not in sys.path:  # `python -m` also searches it
        sys.path.append(working_directory)
    try:
        estimator_class = resolve_name(import_path)
    except (Exception, SystemExit) as error:
        raise SettingError(
            f"The model {import_path} cannot be imported: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(estimator_class, type) or not hasattr(estimator_class, "fit"):
        raise SettingError(f"{import_path} is not a class with a method `fit`.")
    return estimator_class


def _instantiate_class(estimator_class: type) -> Any:
    try:
        return estimator_class()
    except Exception as error:
        raise SettingError(
            f"{estimator_class.__name__} cannot be instantiated without arguments ({error}). Give "
            "each parameter a default."
        ) from error


def _format_import_path(estimator_class: type) -> str:
    return f"{estimator_class.__module__}:{estimator_class.__qualname__}"


def _match_builtin_model(estimator: Any) -> RegisteredModel | None:
    """Return the most specific entry of the registry that reproduces `estimator`, or None."""
    import_path = _format_import_path(type(estimator))
    matching_names = [
        name
        for name, model in MODELS.items()
        if model.estimator_path == import_path
        and model.fixed_settings.items() <= estimator.get_params().items()
    ]
    if not matching_names:
        return None
    name = max(matching_names, key=lambda name: len(MODELS[name].fixed_settings))
    model, parameters = MODELS[name], estimator.get_params()
    values = {option: parameters[option] for option in model.options}
    settings_by_preset = {
        preset: get_non_default_values(values, model.get_defaults(preset)) for preset in PRESETS
    }
    closest_preset = min(PRESETS, key=lambda preset: len(settings_by_preset[preset]))
    log1p = parameters["log1p"]
    run_fields = {
        "preset": closest_preset,
        "seed": parameters["random_state"],
        "device": parameters["device"],
        "log1p": [log1p] if isinstance(log1p, str) else log1p,
        "most_variable": parameters["most_variable"],
    }
    run_fields = {field: value for field, value in run_fields.items() if value is not None}
    return RegisteredModel(name, settings_by_preset[closest_preset], run_fields)


def _register_estimator(estimator: Any) -> RegisteredModel:
    """Register an instance of a custom estimator.

    If its class and literal settings reconstruct it, it is registered as `module:Class`, so its
    runs have the same ids as those of the command line. Otherwise its name includes its digest.
    """
    from viewlab.models.custom.adapter import clone_with_parameters

    estimator_class = type(estimator)
    model = _build_model_spec(estimator)
    settings: dict[str, Any] = {}
    is_reconstructible = False
    with contextlib.suppress(Exception):  # the constructor may require arguments
        default_model = _build_model_spec(estimator_class())
        changes = get_non_default_values(model.parameters, default_model.parameters)
        reconstructed = clone_with_parameters(estimator_class(), changes)
        is_reconstructible = Fingerprint(reconstructed).digest == model.digest
        if is_reconstructible:
            model, settings = default_model, changes
    has_import_path = is_importable(estimator_class) and estimator_class.__module__ != "__main__"
    if is_reconstructible and has_import_path:
        name = _format_import_path(estimator_class)
    else:
        name = f"{estimator_class.__name__}{discovery.INSTANCE_SEPARATOR}{model.digest[:8]}"
    discovery.registered_models[name] = model
    return RegisteredModel(name, settings, {})


def _build_model_spec(estimator: Any) -> CustomModelSpec:
    """Describe a private copy of `estimator`."""
    from viewlab.models.custom import adapter, pickling

    estimator_class = type(estimator)
    if not hasattr(estimator, "fit"):
        raise SettingError(
            f"model must be a name or an estimator with a method `fit`, not {estimator!r:.60}."
        )
    with adapter.wrap_estimator_errors(estimator_class.__name__):
        cloned = adapter.clone_with_parameters(estimator, {})
        outputs = adapter.infer_outputs(cloned)
        literal_parameters = {}
        for name, value in adapter.get_parameters(cloned).items():
            with contextlib.suppress(ValueError):
                if to_literal(value) == value:  # excludes a list, which would become a tuple
                    literal_parameters[name] = to_literal(value)
        return CustomModelSpec(
            title=estimator_class.__name__,
            summary=inspect.cleandoc(estimator_class.__doc__ or "").partition("\n")[0],
            uses_labels=adapter.is_supervised(cloned),
            output_names=tuple(sorted(output.value for output in outputs)),
            parameters=literal_parameters,
            digest=Fingerprint(cloned).digest,
            get_estimator=lambda: cloned,
            get_payload=functools.cache(lambda: pickling.serialize_estimator(cloned)),
        )
