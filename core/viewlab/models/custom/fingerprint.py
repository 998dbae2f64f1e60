"""Hashes a custom estimator in memory: its parameters, and all code that is reachable from it.

Hashing source files would be incorrect. A class that is defined in a notebook has no file, and if a
module is edited after its import, the old code's result would be stored under the new code's id.
Bytecode also contains no comments, and docstrings are skipped.

Installed packages are hashed by their files instead. viewlab always counts as installed, so the
digest of an estimator that uses it changes with any edit to viewlab's source.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

# As for the built-in models, a new release of one of these does not invalidate stored runs.
UNVERSIONED_PACKAGES = {"numpy", "pandas", "scipy", "sklearn", "torch", *sys.stdlib_module_names}
IGNORED_ATTRIBUTES = {"_abc_impl", "__slotnames__"}  # caches that the interpreter adds to a class
IGNORED_OPCODES = {"NOP", "EXTENDED_ARG"}
HEAP_TYPE_FLAG = 1 << 9  # Py_TPFLAGS_HEAPTYPE: the class is created at run time, not compiled
DIGEST_LENGTH = 16

# Maps an estimator's digest after a fit to its digest before. See `preserve_digest`.
_digests_before_fit: dict[str, str] = {}


class Fingerprint:
    """The hash of an estimator, and the code that it depends on.

    Parameters
    ----------
    estimator : object
        The root of the object graph that is traversed.

    Attributes
    ----------
    raw_digest : str
        The hash of the current state of the object graph.
    digest : str
        `raw_digest`, disregarding changes that were made inside `preserve_digest`.
    local_modules : dict of str to module
        The reachable modules that are not installed. Their code is traversed.
    deferred_imports : dict of str to module
        The local modules that a function imports in its body.
    package_digests : dict of str to str
        The hash of the files of each reachable installed package.
    """

    def __init__(self, estimator: Any) -> None:
        self.local_modules: dict[str, ModuleType] = {}
        self.deferred_imports: dict[str, ModuleType] = {}
        self.package_digests: dict[str, str] = {}
        self._hash = hashlib.sha256()
        # Maps id(obj) to (visit index, obj). The reference prevents the id from being reused.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._visit(estimator)
        self.raw_digest = self._hash.hexdigest()[:DIGEST_LENGTH]
        self.digest = _digests_before_fit.get(self.raw_digest, self.raw_digest)

    def list_source_files(self) -> list[str]:
        """Return the paths of the files of `local_modules` and of the installed packages."""
        module_files = [getattr(module, "__file__", None) for module in self.local_modules.values()]
        package_files = [
            str(path) for name in self.package_digests for path in list_package_files(name)
        ]
        return [*filter(None, module_files), *package_files]

    def _visit(self, obj: Any) -> None:
        """Add `obj`, and everything that is reachable from it, to the hash."""
        if obj is None or type(obj) in (bool, int, float, complex, str):
            self._hash.update(f"{obj!r},".encode(errors="backslashreplace"))
        elif isinstance(obj, bytes):
            self._hash.update(b"%d:%b" % (len(obj), obj))
        elif type(obj) is tuple:
            self._hash.update(b"(%d" % len(obj))
            for item in obj:
                self._visit(item)
        elif id(obj) in self._visited:
            visit_index, _ = self._visited[id(obj)]
            self._visit(("reference", visit_index))
        else:
            self._visited[id(obj)] = len(self._visited), obj
            self._visit(self._decompose_object(obj))

    def _decompose_object(self, obj: Any) -> tuple[Any, ...]:
        """Return the values that determine the behaviour of `obj`."""
        if isinstance(obj, ModuleType):
            return self._resolve_library(obj.__name__) or ("module", *_list_members(obj))
        if isinstance(obj, type | FunctionType):
            if is_importable(obj) and (
                library_key := self._resolve_library(obj.__module__, obj.__qualname__)
            ):
                return library_key
            if isinstance(obj, type):
                return ("class", obj.__name__, obj.__bases__, *_list_members(obj))
            return self._decompose_function(obj)
        if isinstance(obj, CodeType):
            argument_names = obj.co_varnames[: obj.co_argcount + obj.co_kwonlyargcount]
            operations = [(op.opname, op.argval) for op in _list_instructions(obj)]
            return (argument_names, obj.co_exceptiontable, *operations)
        if type(obj) in (dict, MappingProxyType):
            return ("dict", *obj.items())
        if type(obj) is list:
            return ("list", *obj)
        if isinstance(obj, set | frozenset):  # the iteration order differs between processes
            return ("set", *sorted(obj, key=repr))
        if isinstance(obj, property):
            return ("property", obj.fget, obj.fset)
        if isinstance(obj, functools.cached_property):
            return ("property", obj.func)
        if isinstance(obj, MethodType):
            return ("method", obj.__func__, obj.__self__)
        with contextlib.suppress(Exception):  # a wrapper, such as staticmethod or functools.cache
            if self._resolve_library(type(obj).__module__):
                return (type(obj), obj.__wrapped__)
        try:
            reduction = obj.__reduce_ex__(4)
        except Exception:  # an object that cannot be pickled, such as a lock or an open file
            return (type(obj),)
        if isinstance(reduction, str):  # a compiled function, which is pickled by name
            return (type(obj), getattr(obj, "__module__", ""), reduction)
        items = (tuple(item) if isinstance(item, Iterator) else item for item in reduction)
        return (type(obj), *items)

    def _decompose_function(self, function: FunctionType) -> tuple[Any, ...]:
        closure_values = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the cell is not assigned yet
                closure_values.append(cell.cell_contents)
        # A decorator copies `__module__` from the wrapped function, so the globals identify the
        # module that defines the code.
        module_name = function.__globals__.get("__name__", "")
        if module_name in sys.modules and (library_key := self._resolve_library(module_name)):
            return (*library_key, function.__code__.co_qualname, *closure_values)
        defaults = function.__defaults__, function.__kwdefaults__
        dependencies = self._iterate_dependencies(function, function.__code__)
        return (function.__code__, defaults, *closure_values, *dependencies)

    def _iterate_dependencies(self, function: FunctionType, code: CodeType) -> Iterator[Any]:
        """Yield the globals of `function` that `code` reads, and the modules that it imports."""
        instructions = _list_instructions(code)
        for index, instruction in enumerate(instructions):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield function.__globals__.get(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                level, from_list = (operand.argval for operand in instructions[index - 2 : index])
                package = function.__globals__.get("__package__")
                with contextlib.suppress(ImportError):  # the fit raises it, if it runs the import
                    name = importlib.util.resolve_name("." * level + instruction.argval, package)
                    yield self._resolve_library(name) or self._import_module(name, from_list or ())
            elif isinstance(instruction.argval, CodeType):
                yield from self._iterate_dependencies(function, instruction.argval)

    def _import_module(self, name: str, from_list: tuple[str, ...]) -> ModuleType:
        """Run a function's import, and record the modules that it loads and their packages."""
        module = __import__(name, fromlist=from_list)
        for dotted_name in [*(f"{name}.{member}" for member in from_list), name]:
            while dotted_name:
                if dotted_name in sys.modules:
                    self.deferred_imports[dotted_name] = sys.modules[dotted_name]
                    self.local_modules[dotted_name] = sys.modules[dotted_name]
                dotted_name = dotted_name.rpartition(".")[0]
        return module

    def _resolve_library(self, module_name: str, member_name: str = "") -> tuple[str, ...]:
        """Return the key that identifies a module of an installed package, or one of its members.

        If the module is not installed, record it in `local_modules` and return an empty tuple.
        """
        package = module_name.partition(".")[0]
        if package in UNVERSIONED_PACKAGES:
            return (module_name, member_name)
        if list_package_files(package):
            self.package_digests[package] = compute_package_digest(package)
            return (module_name, member_name, self.package_digests[package])
        if module_name in sys.modules:
            self.local_modules[module_name] = sys.modules[module_name]
        return ()


@contextlib.contextmanager
def preserve_digest(estimator: Any) -> Iterator[None]:
    """Keep the digest of `estimator` unchanged if a fit modifies its globals, such as a cache."""
    digest = Fingerprint(estimator).digest
    yield
    _digests_before_fit[Fingerprint(estimator).raw_digest] = digest


@functools.cache
def compute_package_digest(name: str) -> str:
    """Return the hash of the files of the installed package `name`."""
    package_hash = hashlib.sha256()
    for path in list_package_files(name):
        package_hash.update(path.read_bytes())
    return package_hash.hexdigest()[:DIGEST_LENGTH]


@functools.cache
def list_package_files(name: str) -> list[Path]:
    """Return the files of the top-level package or module `name`, if it is installed or compiled.

    viewlab counts as installed even in an editable installation.
    """
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # `__main__` may have no spec
        return []
    if spec is None or name == "__main__":
        return []
    if spec.submodule_search_locations:
        return sorted(
            path
            for directory in map(Path, spec.submodule_search_locations)
            if name == "viewlab" or _is_installed(directory)
            for path in directory.rglob("*.py")
        )
    path = Path(spec.origin or "")
    return [path] if path.is_file() and (_is_installed(path) or path.suffix != ".py") else []


def is_importable(definition: Any) -> bool:
    """Return whether a class or function is in its module under its name, unlike one from exec."""
    resolved = sys.modules.get(definition.__module__ or "")
    for attribute in definition.__qualname__.split("."):
        resolved = getattr(resolved, attribute, None)
    is_compiled_type = not getattr(definition, "__flags__", HEAP_TYPE_FLAG) & HEAP_TYPE_FLAG
    return resolved is definition or is_compiled_type


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _list_members(namespace: ModuleType | type) -> list[tuple[str, Any]]:
    """Return the sorted members of `namespace`, with dunder methods but no other dunder names."""
    return [
        (name, value)
        for name, value in sorted(vars(namespace).items(), key=lambda item: item[0])
        if name not in IGNORED_ATTRIBUTES
        and (not name.startswith("__") or isinstance(value, FunctionType))
    ]


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname not in IGNORED_OPCODES]
