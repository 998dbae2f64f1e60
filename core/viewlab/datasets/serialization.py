"""The `.npz` format of imported datasets and of the packaged Handwritten dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import Views, convert_to_view, is_float64
from viewlab.errors import DataError
from viewlab.storage.dataset_store import DATASET_REPAIR, describe_stored_file
from viewlab.storage.io import atomic_write, translate_read_errors
from viewlab.storage.migrations import migrate_dataset
from viewlab.storage.records import get_numbered_arrays, read_bundle, write_bundle


def serialize_metadata(data: Dataset) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return everything in `data` except its views, as a JSON record and named arrays."""
    record = {
        "name": data.name,
        "n_samples": data.n_samples,
        "n_classes": len(data.classes),
        "views": {name: view.shape[1] for name, view in data.views.items()},
        "feature_names": data.feature_names,
        "annotations": list(data.annotations),
        "image_shapes": data.image_shapes,
        "notes": data.notes,
    }
    arrays = {
        "labels": data.labels,
        "sample_ids": data.sample_ids,
        "corrupted": data.corrupted,
        **{f"annotation_{i}": column for i, column in enumerate(data.annotations.values())},
        **{f"true_relation_{i}": matrix for i, matrix in enumerate(data.true_relations or [])},
    }
    return record, {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def write_dataset(data: Dataset, path: Path, compress: bool = False) -> None:
    """Write `data` to `path` atomically."""
    record, arrays = serialize_metadata(data)
    for index, view in enumerate(data.views.values()):
        keys = (f"view_{index}", f"indices_{index}", f"indptr_{index}")
        arrays |= dict(zip(keys, matrix_ops.get_buffers(view), strict=False))
    with atomic_write(path) as file:
        write_bundle(file, record, arrays, compress)


def read_dataset(path: Path, name: str = "") -> Dataset:
    """Return a snapshot of the dataset in `path`. If it is corrupt, the error has its `name`."""
    description = describe_stored_file(path, name or path.stem)
    record, arrays = read_bundle(path, description, DataError, DATASET_REPAIR)
    arrays = migrate_dataset(arrays)
    with translate_read_errors(description, DataError, DATASET_REPAIR):
        views = Views()
        for index, (view, width) in enumerate(record["views"].items()):
            views[view] = _deserialize_view(arrays, index, view, width)
        annotation_columns = get_numbered_arrays(arrays, "annotation")
        return Dataset(
            views=views,
            labels=arrays.get("labels"),
            name=record["name"],
            sample_ids=arrays.get("sample_ids"),
            feature_names=record["feature_names"],
            annotations=dict(zip(record["annotations"], annotation_columns, strict=True)),
            image_shapes={
                name: (height, width) for name, (height, width) in record["image_shapes"].items()
            },
            notes=tuple(record["notes"]),
            corrupted=arrays["corrupted"],
            true_relations=get_numbered_arrays(arrays, "true_relation") or None,
            is_snapshot=True,
        )


def _deserialize_view(
    arrays: dict[str, np.ndarray], index: int, name: str, width: int
) -> matrix_ops.Matrix:
    values = arrays[f"view_{index}"]
    if (indptr := arrays.get(f"indptr_{index}")) is not None:
        from scipy.sparse import csr_array

        values = csr_array((values, arrays[f"indices_{index}"], indptr), (len(indptr) - 1, width))
    return convert_to_view(values, name, is_float64(values))
