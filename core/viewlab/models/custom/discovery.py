"""The custom models that this process can train. No other name is ever imported.

A model is available if a program has passed it to `register_model`, if it is installed under
`ENTRY_POINT_GROUP`, or if it was named when the server started. A subprocess inspects the last two
kinds, so the web process imports none of their code, and detects an edit without a restart.
"""

import functools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from viewlab.errors import SettingError
from viewlab.models.custom.custom_spec import CustomModelSpec
from viewlab.system.subprocesses import build_module_command

ENTRY_POINT_GROUP = "viewlab.models"
# An estimator that cannot be reconstructed from its class is named `Class@digest`.
INSTANCE_SEPARATOR = "@"
INSPECTION_TIMEOUT_SECONDS = 120


class _Inspection(NamedTuple):
    model: CustomModelSpec
    modification_times: dict[str, int]  # of the model's source files, by path

    @property
    def is_stale(self) -> bool:
        return read_modification_times(self.modification_times) != self.modification_times


registered_models: dict[str, CustomModelSpec] = {}

_inspections: dict[str, _Inspection] = {}
_inspections_lock = threading.Lock()


def get_import_paths() -> dict[str, str]:
    """Return, by name, the `module:Class` of each model in an entry point or `VIEWLAB_MODELS`."""
    names = [name.strip() for name in os.environ.get("VIEWLAB_MODELS", "").split(",")]
    return _load_entry_points(*sys.path) | {name: name for name in names if ":" in name}


def find_custom_model(name: str) -> CustomModelSpec | None:
    """Return the custom model called `name`, or None if it is not available to this process."""
    if name in registered_models:
        return registered_models[name]
    if name not in get_import_paths():
        return None
    with _inspections_lock:
        if name not in _inspections or _inspections[name].is_stale:
            _inspections[name] = _inspect_in_subprocess(name)
        return _inspections[name].model


def read_modification_times(paths: Iterable[str]) -> dict[str, int]:
    """Return the modification time of each of `paths` in nanoseconds, or 0 if it does not exist."""
    return {path: Path(path).stat().st_mtime_ns if Path(path).exists() else 0 for path in paths}


@functools.cache
def _load_entry_points(*search_path: str) -> dict[str, str]:
    """Return the installed models. `search_path` is only the cache key."""
    from importlib.metadata import entry_points

    return {
        entry_point.name: f"{entry_point.module}:{entry_point.attr}"
        for entry_point in entry_points(group=ENTRY_POINT_GROUP)
    }


def _inspect_in_subprocess(name: str) -> _Inspection:
    command, environment = build_module_command(
        "viewlab.models.custom.introspection", name, *sys.path
    )
    try:
        process = subprocess.run(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            timeout=INSPECTION_TIMEOUT_SECONDS,
            check=True,
        )
        response = json.loads(process.stdout)
    except (subprocess.SubprocessError, ValueError) as error:
        raise SettingError(
            f"Importing the model {name} crashed, or took more than "
            f"{INSPECTION_TIMEOUT_SECONDS} seconds. See the terminal for any traceback."
        ) from error
    if "error" in response:
        raise SettingError(response["error"])
    model = CustomModelSpec.from_record(response["model"], response["payload"])
    return _Inspection(model, response["modification_times"])
