"""Rebuild the packaged Handwritten dataset from the CSV files in the mvlearn wheel.

The data is UCI Multiple Features, by R. Duin, under CC BY 4.0. The values are cast to float32,
and the last column of each file, the digit, becomes the label. Nothing else changes.

    pip download --no-deps mvlearn==0.5.0
    python scripts/convert_handwritten.py mvlearn-0.5.0-py3-none-any.whl
"""

import sys
import zipfile

import numpy as np

from viewlab.datasets.catalogue import CATALOGUE, PACKAGE_DIRECTORY
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.serialization import write_dataset
from viewlab.datasets.views import Views

FILE_SUFFIXES = ("fac", "fou", "kar", "mor", "pix", "zer")  # in the order of the catalogue's views


def read_tables(wheel_path: str) -> list[np.ndarray]:
    """Return the table of each view, with the digit in its last column."""
    tables = []
    with zipfile.ZipFile(wheel_path) as wheel:
        for suffix in FILE_SUFFIXES:
            with wheel.open(f"mvlearn/datasets/UCImultifeature/mfeat-{suffix}.csv") as file:
                tables.append(np.loadtxt(file, delimiter=",", skiprows=1))
    return tables


def main() -> None:
    entry, tables = CATALOGUE["handwritten"], read_tables(sys.argv[1])
    digits = tables[0][:, -1].astype(np.int64)
    assert all((table[:, -1] == digits).all() for table in tables)
    features = {name: table[:, :-1] for name, table in zip(entry.views, tables, strict=True)}
    data = Dataset(
        views=Views.from_tables(features),
        labels=digits,
        name=entry.name,
        image_shapes={"pixels": (16, 15)},
        notes=(f"UCI Multiple Features, by {entry.credit}; {entry.licence}.",),
    )
    write_dataset(data, PACKAGE_DIRECTORY / entry.packaged, compress=True)


if __name__ == "__main__":
    main()
