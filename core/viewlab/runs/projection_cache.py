"""Two-dimensional projections of a run, which are computed on request and cached on disk."""

import contextlib
import functools
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from viewlab.analysis.projection import (
    PROJECTION_METHODS,
    Embedding2D,
    project_to_2d,
    reduce_with_pca,
    select_projected_rows,
)
from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError, RunError, SettingError
from viewlab.models.protocols import Output
from viewlab.runs.dataset_lookup import load_run_dataset
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.training_data import load_observed_data
from viewlab.storage.io import remove_file
from viewlab.storage.records import read_bundle, write_bundle
from viewlab.system.resources import limit_to_one_thread

MAX_SPARSE_FEATURES = 2000  # a sparse view is reduced to its most variable features


def list_projection_sources(result: Result) -> dict[str, str]:
    """Return the title of each matrix of `result` that can be projected, by key."""
    sources = {"fused": "Fused representation"} if result.has_output(Output.EMBEDDING) else {}
    if result.arrays.pretrained is not None:
        sources["pretrained"] = "Pre-trained ẑ"
    return sources | {f"view-{v + 1}": f"Raw view: {name}" for v, name in enumerate(result.views)}


def get_main_projection(result: Result) -> "Projection":
    """Return the t-SNE of the run's embedding or, if it has none, of its first view."""
    return Projection(result.id, next(iter(list_projection_sources(result))))


@dataclass(frozen=True)
class Projection:
    """The key of a projection. It determines the coordinates, so a URL reproduces a plot.

    Attributes
    ----------
    run_id : str
        The run.
    source : str
        A key of `list_projection_sources`.
    method : {"tsne", "umap"}
        The algorithm.
    """

    run_id: str
    source: str = "fused"
    method: str = "tsne"

    def __post_init__(self) -> None:
        if self.method not in PROJECTION_METHODS or not self.source.replace("-", "").isalnum():
            raise SettingError(f"There is no {self.method!r} projection of {self.source!r}.")

    @property
    def path(self) -> Path:
        return Run(self.run_id).directory / "projections" / f"{self.source}-{self.method}.npz"

    def load(self) -> Embedding2D | None:
        """Return the cached coordinates, or None. A corrupt cache file is evicted."""
        if not self.path.exists():
            return None
        try:
            arrays = read_bundle(self.path, "The projection", RunError)[1]
        except RunError:
            remove_file(self.path)
            return None
        return Embedding2D(arrays["rows"], arrays["xy"])

    def load_or_compute(self) -> Embedding2D:
        """Return the cached coordinates, or compute them in this process without caching them."""
        if cached := self.load():
            return cached
        result, reference = Run.open(self.run_id).result(), None
        with limit_to_one_thread():  # otherwise the coordinates depend on the number of cores
            if (self.source, self.method) == ("fused", "tsne"):
                with contextlib.suppress(DataError):  # the dataset has been deleted
                    reference = _compute_reference_embedding(load_run_dataset(result.spec))
            return project_to_2d(self._load_points(result), self.method, reference)

    def compute_file(self) -> bytes:
        """Return the contents of the cache file."""
        rows, coordinates = self.load_or_compute()
        buffer = io.BytesIO()
        write_bundle(buffer, {}, {"rows": rows, "xy": coordinates})
        return buffer.getvalue()

    def _load_points(self, result: Result) -> np.ndarray:
        if self.source not in list_projection_sources(result):
            raise RunError(f"Run {self.run_id} has no projection source {self.source!r}.")
        if self.source == "fused":
            return result.arrays.embedding
        if self.source == "pretrained" and result.arrays.pretrained is not None:
            return result.arrays.pretrained
        spec, view_index = result.spec, int(self.source.removeprefix("view-")) - 1
        data = load_observed_data(spec, result.arrays.split_codes)
        return _standardize_view(list(data.views.values())[view_index])


@functools.lru_cache(maxsize=2)
def _compute_reference_embedding(data: Dataset) -> Embedding2D:
    """Compute the t-SNE of all clean views, which initialises the t-SNE of each run on `data`."""
    rows = select_projected_rows(np.ones(len(data), bool))
    blocks = [reduce_with_pca(_standardize_view(view[rows])) for view in data.views.values()]
    features = np.hstack([block / (np.linalg.norm(block) or 1) for block in blocks])
    return Embedding2D(rows, project_to_2d(features, "tsne").xy)


def _standardize_view(view: Any) -> np.ndarray:
    from sklearn.preprocessing import StandardScaler

    if matrix_ops.is_sparse(view):
        view = view[:, np.argsort(-matrix_ops.compute_variances(view))[:MAX_SPARSE_FEATURES]]
        view = matrix_ops.densify(view, "Drawing a raw view")
    with np.errstate(invalid="ignore", divide="ignore"):
        return StandardScaler().fit_transform(view)
