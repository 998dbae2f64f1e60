"""The arrays of a run's result, by name and as typed attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewlab.errors import RunError
from viewlab.storage.records import get_numbered_arrays


class _Field:
    """A descriptor for one item of `RunArrays`. Its `key` defaults to the attribute's name."""

    def __init__(self, key: str = "") -> None:
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = self.key or name

    def __set__(self, arrays: "RunArrays", value: Any) -> None:
        if value is not None:
            arrays[self.key] = value


class _Array(_Field):
    """An array that is present whenever the run has the corresponding output."""

    def __get__(self, arrays: "RunArrays", owner: type) -> np.ndarray:
        if self.key not in arrays:
            raise RunError(f"This run has no array {self.key!r}.")
        return arrays[self.key]


class _OptionalArray(_Field):
    """An array whose presence also depends on the data. It is None if absent."""

    def __get__(self, arrays: "RunArrays", owner: type) -> np.ndarray | None:
        return arrays.get(self.key)


class _ArrayList(_Field):
    """A list of arrays, stored as `{key}_0`, `{key}_1` and so on."""

    def __get__(self, arrays: "RunArrays", owner: type) -> list[np.ndarray]:
        return get_numbered_arrays(arrays, self.key)

    def __set__(self, arrays: "RunArrays", value: Sequence[np.ndarray]) -> None:
        arrays.update({f"{self.key}_{index}": array for index, array in enumerate(value)})


class RunArrays(dict[str, np.ndarray]):
    """A dict of a run's arrays, by their stored names, with a typed attribute for each.

    In the shapes, n is the number of samples, V of views, D of latent dimensions and C of classes.
    Assigning None to an attribute stores nothing.
    """

    # Every run
    split_codes = _Array("roles")  # (n,): 0 train, 1 test, 2 unused, in the first fold
    present_mask = _Array("present")  # (n, V)
    corrupted_mask = _Array("corrupted")  # (n, V)
    labels = _OptionalArray()  # (n,): the true labels
    sample_ids = _OptionalArray()  # (n,)
    group_ids = _OptionalArray("units")  # (n,): equal for one subject's rows and for duplicates
    mislabelled_mask = _OptionalArray("mislabelled")  # (n,)
    annotations = _ArrayList("annotation")  # each (n,)
    true_relations = _ArrayList("true_relation")  # each (d_v, D), for generated data

    # Output.EMBEDDING
    embedding = _Array()  # (n, D)
    clusters = _OptionalArray()  # (n,): if the model is not a classifier
    # If `clusters` were found without the number of classes, by `analysis.clustering`:
    cluster_columns = _OptionalArray()  # (k, m): the features that describe each cluster
    cluster_differences = _OptionalArray()  # (k, m): by how many standard deviations they differ
    scored_clusters = _OptionalArray()  # (n,): one cluster for each class, which the metrics use

    # Output.UNCERTAINTY and Output.TRUST
    sigma = _Array()  # (n, V): NaN where the view is missing
    view_weights = _Array("trust")  # (n, V)
    evaluation_mask = _Array("compared")  # (n,): the rows on which detection is scored
    pca_residual = _OptionalArray("residual")  # (n, V): the baseline for sigma

    # Output.PREDICTIONS, or k-nearest neighbours on the embedding of labelled data
    predicted = _OptionalArray()  # (n,): class indices
    test_mask = _Array("tested")  # (n,): the rows that some fold held out

    # Output.PROBABILITIES
    confidence = _Array()  # (n,): the largest class probability
    probabilities = _OptionalArray()  # (n, C): absent if too large

    # Output.RELATIONS
    relations = _ArrayList("relation")  # each (d_v, D)
    strength = _Array()  # (V, D): the mean absolute value of each column of W
    is_screened = _OptionalArray("screened")  # (): whether W's columns were tested against chance
    pretrained = _OptionalArray()  # (n, D): ẑ
    explained_variance = _OptionalArray("explained")  # (V, D): in held-out rows
    matched_dimensions = _OptionalArray("paired")  # (true D,): the match of each true one, or -1

    # Output.SCALES
    scales = _Array()  # (V, D): MSBN's γ
    contributions = _OptionalArray()  # (V, D): the standard deviation that each view adds
    guidance = _OptionalArray()  # (V, D): the scales that W implies
    correct_without_view = _OptionalArray("right_without")  # (n, V): per held-out sample
    accuracy_without_view = _OptionalArray("accuracy_without")  # (V,): if only its mean is stored

    @property
    def has_scales(self) -> bool:
        return "scales" in self

    @property
    def view_strengths(self) -> np.ndarray:
        """(V, D): each view's weight in each dimension, from W or, without W, from the scales."""
        return self.strength if self.relations else self.scales

    def get_reconstruction(self, view_index: int) -> np.ndarray | None:
        """Return the decoded images of a view, of shape (n, d_v), if they are stored."""
        return self.get(f"picture_{view_index}")

    def set_reconstruction(self, view_index: int, images: np.ndarray) -> None:
        self[f"picture_{view_index}"] = images
