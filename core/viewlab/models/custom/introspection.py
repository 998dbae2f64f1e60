"""The subprocess that imports a custom model for `discovery`, and describes it as JSON on stdout.

Usage: `python -m viewlab.models.custom.introspection NAME [SEARCH_PATH ...]`
"""

import json
import sys
from typing import Any

from viewlab.errors import format_error
from viewlab.models.custom import discovery
from viewlab.models.custom.fingerprint import Fingerprint
from viewlab.models.custom.registration import register_model
from viewlab.system.subprocesses import detach_stdout


def inspect_model(name: str) -> dict[str, Any]:
    """Import the model `name`, and return its record, its payload and its files' timestamps."""
    model = discovery.registered_models[register_model(name).name]
    assert model.get_estimator is not None
    assert model.get_payload is not None
    source_files = Fingerprint(model.get_estimator()).list_source_files()
    return {
        "model": model.to_record(),
        "modification_times": discovery.read_modification_times(source_files),
        "payload": model.get_payload(),
    }


def main() -> None:
    name, *search_path = sys.argv[1:]
    output_stream = detach_stdout()  # the model's module may print
    sys.path += [directory for directory in search_path if directory not in sys.path]
    try:
        response = inspect_model(name)
    except Exception as error:
        response = {"error": format_error(error)}
    output_stream.write(json.dumps(response).encode())
    output_stream.flush()


if __name__ == "__main__":
    main()
