"""`Result`: the scores, arrays and tables of a finished run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from viewlab.analysis import splits
from viewlab.analysis.confidence_intervals import compute_paired_margins, format_chance_warning
from viewlab.analysis.confounding import describe_confounding
from viewlab.analysis.metrics import METRICS
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.audit.findings import Audit
from viewlab.datasets.labels import convert_to_categorical
from viewlab.models.protocols import Output, list_result_pages
from viewlab.runs.arrays import RunArrays
from viewlab.runs.cluster_table import build_cluster_table
from viewlab.runs.dimensions import build_dimension_table, build_latent_table
from viewlab.runs.scoring import get_class_labels
from viewlab.runs.spec import RunSpec
from viewlab.text import format_feature_name

SPLIT_NAMES = {splits.TRAIN: "train", splits.TEST: "test", splits.UNUSED: "unused"}


@dataclass(frozen=True, eq=False)
class Result:
    """The contents of a finished run. Using it requires neither the dataset nor torch.

    Attributes
    ----------
    id : str
        The run's id.
    spec : RunSpec
        The run's spec.
    summary : dict
        The scores, the title of the split, the device and the timings.
    record : dict
        The stored metadata, which the properties of this class expose.
    arrays : RunArrays
        The arrays of each output for which `has_output` is true.
    """

    id: str
    spec: RunSpec
    summary: dict[str, Any]
    record: dict[str, Any]
    arrays: RunArrays

    @cached_property
    def outputs(self) -> frozenset[Output]:
        return frozenset(map(Output, self.record["outputs"]))

    def has_output(self, output: Output) -> bool:
        return output in self.outputs

    @property
    def pages(self) -> list[str]:
        """The names of the result pages that apply to this run."""
        return list_result_pages(self.outputs)

    @property
    def metrics(self) -> dict[str, float]:
        """The value of each metric, by name."""
        return self.summary["metrics"]

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The 95% confidence interval of each accuracy, calibration error and AUROC."""
        return self.summary["intervals"]

    @property
    def split(self) -> str:
        """A description of the split on which the scores were computed."""
        return self.record["split"]

    @property
    def luck(self) -> str:
        """A warning for each score that is not significantly above chance, or an empty string."""
        return format_chance_warning(self.summary["luck"])

    @cached_property
    def confounding(self) -> str:
        """The accuracy of each batch annotation by itself, if above chance, or an empty string."""
        if self.labels is None or self.predictions is None:
            return ""
        class_codes, test_mask = self.labels.codes.astype(int), self.arrays.test_mask
        return describe_confounding(self.annotations, class_codes, test_mask, self.group_ids)

    @property
    def caveats(self) -> str:
        """The sentences of `luck` and `confounding`, which belong beside the scores."""
        return f"{self.luck} {self.confounding}".strip()

    @property
    def scaling(self) -> dict[str, str]:
        """A description of the scaling of each view. It is empty if none is recorded."""
        pairs = zip(self.views, self.record["scaling"], strict=False)
        return {view: ", then ".join(steps) or "as given" for view, steps in pairs}

    @property
    def history(self) -> dict[str, dict[str, list[float]]]:
        """The loss curves, by training stage and loss term."""
        return self.record["history"]

    @property
    def views(self) -> list[str]:
        return list(self.view_widths)

    @property
    def view_widths(self) -> dict[str, int]:
        """The number of features of each view, before feature selection."""
        return self.record["views"]

    @property
    def feature_names(self) -> dict[str, list[str]]:
        return self.record["feature_names"]

    @property
    def image_shapes(self) -> dict[str, list[int]]:
        """The height and width of each view whose rows are images."""
        return self.record["image_shapes"]

    @property
    def n_samples(self) -> int:
        return self.record["n_samples"]

    @property
    def n_classes(self) -> int:
        return self.record["n_classes"]

    @property
    def group_ids(self) -> np.ndarray:
        """(n,): a number that is equal for the rows of one subject, and for duplicates."""
        group_ids = self.arrays.group_ids
        return np.arange(self.n_samples) if group_ids is None else group_ids

    @property
    def split_names(self) -> pd.Categorical:
        """(n,): "train", "test" or "unused", in the fold whose embedding is stored."""
        return _decode_split(self.arrays.split_codes)

    @property
    def first_corrupted_view_index(self) -> int | None:
        indices = np.flatnonzero(self.arrays.corrupted_mask.any(axis=0))
        return int(indices[0]) if len(indices) else None

    @property
    def rows_are_features(self) -> bool:
        """Whether a row of W is a feature. With a network decoder, it is a hidden unit."""
        return self.has_output(Output.LOADINGS)

    @cached_property
    def ids(self) -> np.ndarray:
        """(n,): each sample's ID, or its zero-based row index, as a string."""
        sample_ids = self.arrays.sample_ids
        return (np.arange(self.n_samples) if sample_ids is None else sample_ids).astype(str)

    @cached_property
    def labels(self) -> pd.Categorical | None:
        """(n,): each sample's class, with the categories in natural order."""
        labels = get_class_labels(self.outputs, self.arrays)
        return None if labels is None else convert_to_categorical(labels)

    @cached_property
    def predictions(self) -> pd.Categorical | None:
        """(n,): each sample's predicted class."""
        if self.labels is None or self.arrays.predicted is None:
            return None
        return pd.Categorical.from_codes(self.arrays.predicted, self.labels.categories)

    @cached_property
    def clusters(self) -> pd.Categorical | None:
        """(n,): each sample's cluster, if the run found more than one without labels."""
        codes = self.arrays.clusters
        if self.arrays.cluster_columns is None or codes is None or not codes.any():
            return None
        return pd.Categorical.from_codes(codes, pd.RangeIndex(codes.max() + 1))

    @cached_property
    def audit(self) -> Audit | None:
        """The audit of the data that the model received, if one is stored."""
        return Audit.from_arrays(self.ids, self.views, self.arrays)

    @property
    def annotations(self) -> dict[str, np.ndarray]:
        return dict(zip(self.record["annotations"], self.arrays.annotations, strict=True))

    def get_relation_row_names(self, view_index: int) -> list[str]:
        """Return the names of the rows of a view's relation matrix W."""
        view = self.views[view_index]
        indices = self.record["kept_features"][view_index] or range(self.view_widths[view])
        if not self.rows_are_features:
            return [f"hidden unit {i + 1}" for i in range(len(indices))]
        return [format_feature_name(self.feature_names.get(view), i) for i in indices]

    def get_metric_split(self, metric: str) -> str:
        """Return the title of the rows on which `metric` is computed."""
        return self.summary["split"] if METRICS[metric].is_held_out else "all samples"

    def find_neighbors(self, row: int, count: int = 5) -> np.ndarray:
        """Return the indices of the rows nearest to `row` in the embedding, the nearest first."""
        distances = np.linalg.norm(self.arrays.embedding - self.arrays.embedding[row], axis=1)
        distances[row] = np.inf
        return np.argsort(distances, kind="stable")[: min(count, self.n_samples - 1)]

    def samples(self) -> pd.DataFrame:
        """Return a row for each sample: its ID, class, prediction, corruption, sigma and trust."""
        arrays = self.arrays
        columns: dict[str, Any] = {"sample": self.ids}
        if self.labels is not None:
            columns["class"] = self.labels
        elif arrays.labels is not None:
            columns["label"] = arrays.labels
        if self.clusters is not None:
            columns["cluster"] = self.clusters
        if self.predictions is not None:
            columns["predicted"] = self.predictions
            codes = np.where(arrays.test_mask, splits.TEST, arrays.split_codes)
            columns["split"] = _decode_split(codes)
        if self.has_output(Output.PROBABILITIES):
            columns["confidence"] = arrays.confidence
        if arrays.mislabelled_mask is not None:
            columns["mislabelled"] = arrays.mislabelled_mask
        for view_index, view in enumerate(self.views):
            if self.has_output(Output.UNCERTAINTY):
                columns[f"sigma {view}"] = arrays.sigma[:, view_index]
            if self.has_output(Output.TRUST):
                columns[f"trust {view}"] = arrays.view_weights[:, view_index]
            if arrays.corrupted_mask[:, view_index].any():
                columns[f"corrupted {view}"] = arrays.corrupted_mask[:, view_index]
        for name, column in self.annotations.items():
            columns[f"{name} (annotation)" if name in columns else name] = column
        return pd.DataFrame(columns)

    def suspects(self) -> pd.DataFrame:
        """Return the audit's table joined with `samples`, the most suspect sample first."""
        if self.audit is None:
            return self.samples()
        table, samples = self.audit.table(), self.samples().drop(columns="sample")
        return table.join(samples.rename(columns={name: f"{name} (annotation)" for name in table}))

    def summarize_views(self) -> pd.DataFrame:
        """Return a row for each view: its flag counts, typical sigma and trust, and AUROCs."""
        arrays, rows = self.arrays, self.arrays.evaluation_mask
        table = self.audit.counts() if self.audit else pd.DataFrame({"view": self.views})
        table["missing"] = (~arrays.present_mask).sum(axis=0)
        sigma = arrays.sigma if self.has_output(Output.UNCERTAINTY) else None
        if sigma is not None:
            table["median sigma"] = pd.DataFrame(sigma).median()
        if self.has_output(Output.TRUST):
            table["mean trust"] = pd.DataFrame(arrays.view_weights).mean()
        anomaly_scores = {
            "the audit": -self.audit.p_values if self.audit else None,
            "sigma": sigma,
            "PCA residual": arrays.pca_residual,
        }
        for title, scores in anomaly_scores.items():
            if scores is not None:
                pairs = zip(scores[rows].T, arrays.corrupted_mask[rows].T, strict=True)
                table[f"AUROC of {title}"] = np.array(
                    [compute_auroc(*pair) for pair in pairs], float
                )
        return table.dropna(axis=1, how="all")

    def describe_clusters(self) -> pd.DataFrame:
        """Return the features whose mean in each cluster differs most from the other samples'.

        `difference` is in standard deviations. There are no p-values: the clusters came from the
        same data, so any test of them would be significant.
        """
        return build_cluster_table(self.arrays, self.view_widths, self.feature_names)

    def compute_confusion_matrix(self) -> pd.DataFrame:
        """Count the held-out samples by true class (rows) and predicted class (columns)."""
        assert self.labels is not None
        assert self.predictions is not None
        rows, names = self.arrays.test_mask, self.labels.categories
        counts = np.zeros((len(names), len(names)), int)
        np.add.at(counts, (self.labels.codes[rows], self.predictions.codes[rows]), 1)
        return pd.DataFrame(counts, names, names)

    def compute_view_costs(self) -> pd.DataFrame | None:
        """Return the percentage points of test accuracy that are lost without each view.

        If per-sample outcomes are stored, the column `margin` has the 95% margin of error.
        """
        arrays, table = self.arrays, pd.DataFrame({"view": self.views})
        if arrays.accuracy_without_view is not None:
            losses = self.metrics["accuracy"] - arrays.accuracy_without_view
            return table.assign(**{"points lost": 100 * losses})
        if arrays.correct_without_view is None or self.labels is None:
            return None
        rows, is_correct = arrays.test_mask, self.labels.codes == arrays.predicted
        differences = is_correct[:, None].astype(float) - arrays.correct_without_view
        margins = compute_paired_margins(differences[rows], self.group_ids[rows])
        losses = differences[rows].mean(axis=0)
        return table.assign(**{"points lost": 100 * losses, "margin": 100 * margins})

    def add_split_column(self, table: pd.DataFrame, rows: Any = slice(None)) -> pd.DataFrame:
        """Return `table`, whose samples are `rows`, with their `split` if the model used labels."""
        if not self.spec.model_spec.uses_labels:
            return table
        return table.assign(split=self.split_names[rows])

    def build_score_table(self) -> pd.DataFrame:
        """Return a row for each metric: its value, any 95% confidence interval, and its split."""
        rows = [
            (name, value, *self.intervals.get(name, [np.nan] * 2), self.get_metric_split(name))
            for name, value in self.metrics.items()
        ]
        return pd.DataFrame(rows, columns=["metric", "value", "low", "high", "split"])

    def tables(self) -> dict[str, Callable[[], pd.DataFrame]]:
        """Return, by name, a function that builds each table that this run can export."""
        arrays = self.arrays
        builders: dict[str, Callable[[], pd.DataFrame]] = {"samples": self.suspects}
        if self.audit and self.audit.has_duplicates:
            builders["duplicates"] = self.audit.duplicates
        if self.clusters is not None:
            builders["clusters"] = self.describe_clusters
        if self.metrics:
            builders["scores"] = self.build_score_table
        if self.has_output(Output.EMBEDDING):
            builders["embedding"] = lambda: self.add_split_column(
                build_latent_table({"sample": self.ids}, arrays.embedding)
            )
        if self.outputs & {Output.RELATIONS, Output.SCALES}:
            builders["dimensions"] = lambda: build_dimension_table(arrays, self.views)
        if self.has_output(Output.RELATIONS):
            builders["relations"] = lambda: pd.concat(
                build_latent_table({"view": view, "row": self.get_relation_row_names(v)}, matrix)
                for v, (view, matrix) in enumerate(zip(self.views, arrays.relations, strict=True))
            )
        if self.has_output(Output.SCALES):
            builders["scales"] = lambda: build_latent_table({"view": self.views}, arrays.scales)
        if (view_costs := self.compute_view_costs()) is not None:
            builders["view costs"] = view_costs.copy
        if self.has_output(Output.PREDICTIONS):
            builders["confusion"] = lambda: self.compute_confusion_matrix().reset_index(
                names="true class", allow_duplicates=True
            )
        return builders


def _decode_split(split_codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(split_codes, list(SPLIT_NAMES.values()))
