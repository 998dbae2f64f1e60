"""`Dataset`: several feature matrices (views) over the same samples, with their metadata."""

import copy
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from viewlab.datasets import matrix_ops
from viewlab.datasets.alignment import align_column, get_sample_index, is_default_index
from viewlab.datasets.labels import LabelEncoding, normalize_missing
from viewlab.datasets.views import (
    Views,
    count_samples,
    get_column_names,
    name_tables,
    normalize_row_index,
)
from viewlab.errors import DataError


class snapshot_cached_property[T]:
    """A `functools.cached_property` on a snapshot, and an ordinary property on other datasets."""

    def __init__(self, compute: Callable[["Dataset"], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, data: "Dataset | None", owner: type) -> T:
        if data is None:
            return self  # type: ignore[return-value]
        value = self.compute(data)
        if data.is_snapshot:
            vars(data)[self.compute.__name__] = value
        return value


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Several views of the same samples, with their labels and other metadata.

    `data[rows]` selects samples, so scikit-learn's splitters accept a dataset. pandas objects are
    aligned by their indexes, which also provide `sample_ids` and `feature_names`. The arrays are
    not copied unless they need conversion. They may be modified in place, and `fingerprint`,
    `classes` and the other derived properties reflect the modification.

    Attributes
    ----------
    views : dict of str to ndarray of shape (n_samples, n_features)
        The float32 feature matrices. A missing view is a row of NaN, and a missing value is one
        NaN. A view that would lose precision in float32, such as timestamps, is float64. A sparse
        view is a CSR array. The constructor also accepts a list, and DataFrames.
    labels : ndarray of shape (n_samples,) or None
        An unlabelled sample is NaN among numbers and None among strings. Labels that are
        continuous or are IDs have no `classes`.
    name : str
        The name in titles, links and messages.
    sample_ids : ndarray of shape (n_samples,) or None
        The names of the samples, if the source has them.
    feature_names : dict of str to list of str
        The column names of the views that have them.
    annotations : dict of str to ndarray of shape (n_samples,)
        Other columns, such as batch or sex, by which samples are coloured and grouped.
    image_shapes : dict of str to tuple of int
        The `(height, width)` of each view whose rows are images in row-major order.
    notes : tuple of str
        How the source was read: its orientation, its missing values, and what was dropped and why.
    corrupted : ndarray of shape (n_samples, n_views)
        True where a corruption was applied. It is all false in a dataset that was just loaded.
    true_relations : list of ndarray of shape (n_features, n_latent) or None
        For synthetic data, the relation matrices that generated the views.
    is_snapshot : bool
        Whether the arrays are known not to change while this object is in use, so that derived
        properties are cached. `viewlab.datasets.loader` sets it on the data that enters viewlab,
        and every dataset that is derived from a snapshot inherits it. It is false on the datasets
        that a user creates or receives.
    """

    views: Views
    labels: np.ndarray | None = None
    name: str = "data"
    sample_ids: np.ndarray | None = None
    feature_names: dict[str, list[str]] = field(default_factory=dict)
    annotations: dict[str, np.ndarray] = field(default_factory=dict)
    image_shapes: dict[str, tuple[int, int]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    corrupted: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), bool))
    true_relations: list[np.ndarray] | None = None
    is_snapshot: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        tables = self.views if isinstance(self.views, Views) else name_tables(self.views)
        vars(self).update(views=Views.from_tables(tables), **self._align_metadata(tables))
        sample_count, view_count = self.n_samples, len(self.views)
        columns = {"labels": self.labels, "sample_ids": self.sample_ids, **self.annotations}
        for name, column in columns.items():
            if column is not None and np.shape(column) != (sample_count,):
                raise DataError(
                    f"The views have {sample_count} samples, but {name} has shape "
                    f"{np.shape(column)}. Pass one value for each sample."
                )
        if self.corrupted.shape != (sample_count, view_count):
            vars(self)["corrupted"] = np.zeros((sample_count, view_count), bool)

    def _align_metadata(self, tables: dict[str, Any]) -> dict[str, Any]:
        """Return the metadata fields in the row order of `tables`, with the names from pandas."""
        sample_ids, sample_index = self.sample_ids, get_sample_index(tables)
        has_named_index = sample_index is not None and not is_default_index(sample_index)
        if sample_ids is not None:
            sample_ids = np.asarray(align_column(sample_ids, sample_index, "sample_ids"))
        elif sample_index is not None and has_named_index:
            sample_ids = np.array(list(map(str, sample_index)), object)
        if sample_ids is not None and sample_ids.ndim == 1 and not has_named_index:
            # An explicit object dtype stops pandas from copying the strings.
            sample_index = pd.Index(sample_ids, object if sample_ids.dtype == object else None)
        if sample_index is None:
            sample_index = get_sample_index({"": self.labels, **self.annotations})
        labels = align_column(self.labels, sample_index, "The index of labels")
        annotations = {
            str(name): normalize_missing(align_column(column, sample_index, f"Column {name!r}"))
            for name, column in self.annotations.items()
        }
        column_names = {
            view: names for view, table in tables.items() if (names := get_column_names(table))
        }
        return {
            "sample_ids": sample_ids,
            "labels": None if labels is None else normalize_missing(labels),
            "annotations": annotations,
            "feature_names": column_names | self.feature_names,
        }

    def __repr__(self) -> str:
        widths = ", ".join(f"{name}: {view.shape[1]}" for name, view in self.views.items())
        return f"Dataset({self.name!r}, {self.n_samples} samples, views {{{widths}}})"

    def __len__(self) -> int:
        return self.n_samples

    def __getitem__(self, key: Any) -> "Dataset":
        rows = normalize_row_index(key)
        return replace(
            self,
            views=self.views[rows],
            labels=None if self.labels is None else self.labels[rows],
            sample_ids=None if self.sample_ids is None else self.sample_ids[rows],
            annotations={name: column[rows] for name, column in self.annotations.items()},
            corrupted=self.corrupted[rows],
        )

    @property
    def shape(self) -> tuple[int]:
        """`(n_samples,)`, from which scikit-learn reads the number of samples."""
        return self.views.shape

    @property
    def n_samples(self) -> int:
        return count_samples(self.views)

    @snapshot_cached_property
    def presence_mask(self) -> np.ndarray:
        """Whether each sample has each view, with shape (n_samples, n_views)."""
        masks = [matrix_ops.compute_presence_mask(view) for view in self.views.values()]
        return np.stack(masks, axis=1)

    @snapshot_cached_property
    def labeled_mask(self) -> np.ndarray:
        """Whether each sample has a label, with shape (n_samples,)."""
        if self.labels is None:
            return np.zeros(self.n_samples, bool)
        return ~pd.isna(self.labels)

    @snapshot_cached_property
    def classes(self) -> np.ndarray:
        """The sorted distinct labels. It is empty if the labels are continuous or are IDs."""
        if self.labels is None:
            return np.array([])
        return self._encode_labels(self.labels).classes.copy()

    @snapshot_cached_property
    def class_codes(self) -> np.ndarray:
        """Each sample's index in `classes`, or -1 if it has no class, with shape (n_samples,)."""
        if self.labels is None:
            return np.full(self.n_samples, -1)
        return self._encode_labels(self.labels).codes.copy()

    def _encode_labels(self, labels: np.ndarray) -> LabelEncoding:
        """Return the encoding of `labels`, and reuse the previous one if they are unchanged."""
        encoding = vars(self).get("_label_encoding")
        if encoding is None or not encoding.is_valid_for(labels):
            encoding = vars(self)["_label_encoding"] = LabelEncoding(labels)
        return encoding

    @snapshot_cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a result depends on or displays, except `name`."""
        columns = [self.labels, self.sample_ids, *self.annotations.values()]
        metadata = [
            {name: view.shape for name, view in self.views.items()},
            [None if column is None else column.tolist() for column in columns],
            [list(self.annotations), self.feature_names, self.image_shapes],
        ]
        digest = hashlib.sha256(json.dumps(metadata, default=str).encode())
        for view in self.views.values():
            values, *index_arrays = matrix_ops.get_buffers(view)
            digest.update(values.data)
            for index_array in index_arrays:  # SciPy chooses between int32 and int64
                digest.update(index_array.astype(np.int32, copy=False).data)
        return digest.hexdigest()[:16]

    def with_snapshot_flag(self, is_snapshot: bool) -> "Dataset":
        """Return a dataset with the same arrays and this value of `is_snapshot`."""
        if is_snapshot == self.is_snapshot:
            return self
        data = object.__new__(type(self))  # skips the validation and the cached properties
        vars(data).update({spec.name: getattr(self, spec.name) for spec in fields(self)})
        vars(data)["is_snapshot"] = is_snapshot
        return data

    def with_name(self, name: str) -> "Dataset":
        """Return a dataset with the same arrays and cached properties, and another `name`."""
        data = copy.copy(self)
        vars(data)["name"] = name
        return data

    def with_views(self, names: Sequence[str]) -> "Dataset":
        """Return a dataset with only the views in `names`, in that order."""
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        view_indices = [self.get_view_index(name) for name in names]
        relations = self.true_relations
        return replace(
            self,
            views=Views({name: self.views[name] for name in names}),
            feature_names={
                name: features for name, features in self.feature_names.items() if name in names
            },
            image_shapes={
                name: shape for name, shape in self.image_shapes.items() if name in names
            },
            corrupted=self.corrupted[:, view_indices],
            true_relations=relations and [relations[index] for index in view_indices],
        )

    def get_view_index(self, name: str) -> int:
        """Return the index of the view `name`, or raise a `DataError` that lists the views."""
        if name not in self.views:
            raise DataError(
                f"{self.name} has no view {name!r}. Its views are: {', '.join(self.views)}."
            )
        return list(self.views).index(name)
