"""Serialises an estimator for a worker, through a pipe or Dask. It is never written to disk.

Code that is not installed is pickled by value. A worker therefore runs exactly the code that the
run's id describes, even if the source file has changed or the worker does not have it.
"""

import base64
import functools
import io
import pickle
import sys
from types import ModuleType
from typing import IO, Any

import cloudpickle

from viewlab.errors import RunError, SettingError
from viewlab.models.custom.fingerprint import Fingerprint, compute_package_digest

_PROCESS_LOCAL_ATTRIBUTES = ("__builtins__", "__loader__", "__spec__")
_CACHED_FUNCTION_TYPE: Any = type(functools.cache(print))


class _ModulePickler(cloudpickle.Pickler):
    """Pickles `modules` by value, and supports circular references between them."""

    def __init__(self, file: IO[bytes], modules: list[ModuleType]) -> None:
        super().__init__(file)
        self.modules = modules

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType) and obj in self.modules:
            # The members are the state, which is restored after the empty module is created.
            members = {
                name: value
                for name, value in vars(obj).items()
                if name not in _PROCESS_LOCAL_ATTRIBUTES
            }
            return ModuleType, (obj.__name__,), members
        if isinstance(obj, functools.cached_property):  # it may hold a lock
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        if (
            isinstance(obj, _CACHED_FUNCTION_TYPE)
            and sys.modules.get(obj.__module__) in self.modules
        ):
            return functools.cache, (obj.__wrapped__,)  # the default pickles it by reference
        return super().reducer_override(obj)


def serialize_estimator(estimator: Any) -> str:
    """Return `estimator`, its local modules and the digests of its packages, encoded as base64."""
    fingerprint = Fingerprint(estimator)
    buffer = io.BytesIO()
    pickle.dump((sys.path, fingerprint.package_digests), buffer)
    pickler = _ModulePickler(buffer, list(fingerprint.local_modules.values()))
    registered_names = cloudpickle.list_registry_pickle_by_value()
    added_modules = [
        module for name, module in fingerprint.local_modules.items() if name not in registered_names
    ]
    try:
        for module in added_modules:
            cloudpickle.register_pickle_by_value(module)
        pickler.dump((estimator, fingerprint.deferred_imports))
    except Exception as error:
        raise SettingError(
            f"{type(estimator).__name__} cannot be sent to a worker: {error}. Create objects that "
            "cannot be pickled inside `fit`."
        ) from error
    finally:
        for module in added_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return base64.b64encode(buffer.getvalue()).decode()


def deserialize_estimator(payload: str) -> Any:
    """Invert `serialize_estimator`. Raise a `RunError` if an installed package differs."""
    buffer = io.BytesIO(base64.b64decode(payload))
    search_path, package_digests = pickle.load(buffer)
    sys.path += [directory for directory in search_path if directory not in sys.path]
    for name, digest in package_digests.items():
        if compute_package_digest(name) != digest:
            raise RunError(
                f"The package {name} is missing on this worker, or its version differs from that "
                "of the program that requested the run. Install the same version on both, and "
                "restart them."
            )
    estimator, deferred_imports = pickle.load(buffer)
    sys.modules.update(deferred_imports)
    return estimator
