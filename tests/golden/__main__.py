"""Store the golden outputs that are new or whose version changed, and reject any other change."""

import os
import sys
import tempfile

from golden import store


def update_snapshot(name):
    """Update the snapshot `name` if its key changed. Return an error message, or None."""
    actual = store.compute_snapshot(name)
    if actual.key != store.load_keys().get(name):
        store.save_snapshot(name, actual)
        print(f"Updated {name}.")
    elif errors := store.find_changed_arrays(name, actual, store.load_snapshot(name)):
        return store.describe_missing_increment(name, errors)
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ["VIEWLAB_HOME"] = home_directory
        messages = list(filter(None, map(update_snapshot, store.NAMES)))
    sys.exit("\n".join(messages) or None)
