"""The two versioned file types: a JSON record, and a bundle (`.npz`) of a record and arrays.

Neither uses pickle. In each reader, `description` names the file in error messages,
`error_type` is the exception that a corrupt file raises, and `repair` tells how to replace it.
"""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from viewlab.errors import NewerFormatError, ViewlabError
from viewlab.storage.io import PARSE_ERRORS, atomic_write, open_for_reading, translate_read_errors

FORMAT_VERSION = 3


def encode_record(record: Mapping[str, Any]) -> bytes:
    """Encode `record` and the format version as JSON."""
    return json.dumps({"format": FORMAT_VERSION, **record}).encode()


def decode_record(
    content: bytes, description: str, error_type: type[ViewlabError], repair: str = ""
) -> dict[str, Any]:
    """Decode the output of `encode_record`. Raise `NewerFormatError` for a later format."""
    with translate_read_errors(description, error_type, repair):
        record: dict[str, Any] = json.loads(content)
        if record["format"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{description} is in format {record['format']}, from a newer viewlab; this one "
                f"reads up to format {FORMAT_VERSION}. Upgrade viewlab to open it."
            )
        del record["format"]
    return record


def write_record(path: Path, record: Mapping[str, Any], durable: bool = True) -> None:
    """Write `record` to `path` atomically. See `atomic_write` for `durable`."""
    with atomic_write(path, durable) as file:
        file.write(encode_record(record))


def read_record(
    path: Path, description: str, error_type: type[ViewlabError], repair: str = ""
) -> dict[str, Any]:
    """Read a file that `write_record` wrote."""
    with translate_read_errors(description, error_type, repair), open_for_reading(path) as file:
        return decode_record(file.read(), description, error_type, repair)


def write_bundle(
    file: IO[bytes],
    record: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    compress: bool = False,
) -> None:
    """Write `record` and `arrays` to `file` as one `.npz`. Object arrays are stored as JSON."""
    members: dict[str, Any] = {"record": np.frombuffer(encode_record(record), np.uint8)}
    for name, array in arrays.items():
        if array.dtype == object:
            text = json.dumps(array.tolist(), default=_convert_to_json_type)
            members[f"{name}.json"] = np.frombuffer(text.encode(), np.uint8)
        else:
            members[name] = array
    (np.savez_compressed if compress else np.savez)(file, **members)


def read_bundle(
    path: Path,
    description: str,
    error_type: type[ViewlabError],
    repair: str = "",
    record_only: bool = False,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the record and, unless `record_only`, the arrays that `write_bundle` wrote."""
    arrays = {}
    with translate_read_errors(description, error_type, repair), open_for_reading(path) as file:
        members = np.lib.npyio.NpzFile(file, allow_pickle=False)
        record = decode_record(members["record"].tobytes(), description, error_type, repair)
        for name in [] if record_only else members.files:
            if name.endswith(".json"):
                values = json.loads(members[name].tobytes())
                arrays[name.removesuffix(".json")] = np.array(values, dtype=object)
            elif name != "record":
                arrays[name] = members[name]
    return record, arrays


def verify_bundle(path: Path) -> bool:
    """Return whether the bundle exists and its checksums match, without loading its arrays."""
    with suppress(*PARSE_ERRORS), zipfile.ZipFile(path) as archive:
        return archive.testzip() is None
    return False


def get_numbered_arrays(arrays: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
    """Return `arrays["{prefix}_0"]`, `arrays["{prefix}_1"]` and so on, up to the first gap."""
    sequence: list[np.ndarray] = []
    while f"{prefix}_{len(sequence)}" in arrays:
        sequence.append(arrays[f"{prefix}_{len(sequence)}"])
    return sequence


def _convert_to_json_type(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
