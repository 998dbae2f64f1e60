"""Join tables by sample ID, and select the labels among their metadata columns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from viewlab.datasets import limits, matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.grouping import is_subject_column_name
from viewlab.datasets.readers.barcode_matching import truncate_barcodes
from viewlab.datasets.readers.label_detection import (
    is_class_column,
    is_discrete,
    normalize_dtype,
    resolve_label_candidates,
    unify_spellings,
)
from viewlab.datasets.readers.name_heuristics import (
    deduplicate_names,
    format_names,
    is_demographic_name,
    is_id_name,
    is_label_name,
    is_outcome_name,
    is_technical_metadata_name,
)
from viewlab.datasets.readers.read_options import ReadOptions, resolve_name
from viewlab.datasets.views import Views, convert_to_view
from viewlab.errors import Argument, DataError


@dataclass(frozen=True)
class ViewMatrix:
    """The `(row_count, n_features)` values of a view, with its feature names if it has any."""

    values: matrix_ops.Matrix
    feature_names: list[str] | None


@dataclass(eq=False)
class SampleBlock:
    """The views and metadata columns that one table contributes to a dataset.

    Attributes
    ----------
    origin : str
        The file, sheet or modality, for messages.
    row_count : int
        The number of rows.
    ids : ndarray of shape (row_count,) or None
        The sample IDs, or None if the rows are matched by position.
    views : dict of str to ViewMatrix
        The views, by name.
    columns : dict of str to ndarray of shape (row_count,)
        The metadata columns, which become labels or annotations.
    label_columns : list of str
        The keys of `columns` that the table's name or layout marks as label candidates.
    """

    origin: str
    row_count: int
    ids: np.ndarray | None
    views: dict[str, ViewMatrix] = field(default_factory=dict)
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    label_columns: list[str] = field(default_factory=list)


def normalize_ids(ids: np.ndarray) -> np.ndarray:
    """Return join keys that ignore case and separators, and equate `7`, `007`, `7.0` and `X7`.

    Programs change IDs in these ways on export. For example, R prefixes numeric names with `X`.
    """
    keys = pd.Series(ids, dtype="str").str.lower().str.replace(r"[-_. ]", ".", regex=True)
    return keys.str.replace(r"^x?0*(\d.*?)(\.0)?$", r"\1", regex=True).to_numpy(object)


def join_blocks(blocks: list[SampleBlock], options: ReadOptions, notes: list[str]) -> Dataset:
    """Join `blocks` into one dataset of the samples that have a row in at least one view.

    Parameters
    ----------
    blocks : list of SampleBlock
        The tables. If none has IDs, all must have the same number of rows.
    options : ReadOptions
        Its `labels` and `annotations` determine the label column.
    notes : list of str
        The notes so far. This function appends its decisions.

    Returns
    -------
    Dataset
        The joined data, with missing values where a block has no row for a sample.
    """
    blocks = sorted(blocks, key=lambda block: not block.views)
    sample_ids: np.ndarray | None
    if len(blocks) > 1 and any(block.ids is not None for block in blocks):
        sample_ids, block_indices = _match_samples(blocks, notes)
        sample_count = len(sample_ids)
    else:
        sample_ids, sample_count = blocks[0].ids, blocks[0].row_count
        block_indices = [np.arange(sample_count)] * len(blocks)
    matrices = [view.values for block in blocks for view in block.views.values()]
    cell_count = sum(
        matrix.nnz if matrix_ops.is_sparse(matrix) else sample_count * matrix.shape[1]
        for matrix in matrices
    )
    limits.check_cell_count(cell_count, "The matched views")

    views, feature_names = Views(), {}
    columns: dict[str, np.ndarray] = {}
    label_candidates = []
    for block, sample_indices in zip(blocks, block_indices, strict=True):
        for name, view in block.views.items():
            try:
                values = convert_to_view(view.values, name)
                views[name] = _scatter_rows(values, sample_indices, sample_count)
            except DataError as error:
                raise DataError(f"{block.origin}: ", *error.args) from error
            if view.feature_names:
                feature_names[name] = view.feature_names
        for name, column in block.columns.items():
            key = _merge_column(columns, name, _scatter_rows(column, sample_indices, sample_count))
            if name in block.label_columns:
                label_candidates.append(key)
    labels = _pop_labels(columns, label_candidates, options, notes)
    if columns:
        notes.append(f"The annotations are {format_names(columns)}.")
    return Dataset(
        views,
        labels,
        sample_ids=sample_ids,
        feature_names=feature_names,
        annotations={name: normalize_dtype(column) for name, column in columns.items()},
        notes=tuple(notes),
    )


def _match_samples(
    blocks: list[SampleBlock], notes: list[str]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sample IDs and, for each block, the sample index of each row.

    The blocks with views must come first. A row whose sample is in no view has the index -1.
    """
    block_ids = [_validate_ids(block, blocks) for block in blocks]
    view_block_count = sum(bool(block.views) for block in blocks)
    keys = _build_join_keys(block_ids, view_block_count, notes)
    view_keys = keys[0].append(keys[1:view_block_count])
    is_first_occurrence = ~view_keys.duplicated()
    sample_keys = view_keys[is_first_occurrence]
    block_indices = [sample_keys.get_indexer(block_keys) for block_keys in keys]
    view_blocks_per_sample = np.bincount(
        np.concatenate([indices[indices >= 0] for indices in block_indices[:view_block_count]])
    )
    for block, indices, ids in zip(blocks, block_indices, block_ids, strict=True):
        is_in_other_block = view_blocks_per_sample[indices[indices >= 0]] > bool(block.views)
        if not is_in_other_block.any() and (view_block_count > 1 or not block.views):
            other_index = next(k for k, other in enumerate(blocks) if other is not block)
            raise DataError(
                f"{block.origin} ({format_names(ids, 3)}) and {blocks[other_index].origin} "
                f"({format_names(block_ids[other_index], 3)}) share no sample ID. Views must use "
                "the same IDs for the same samples. Correct the IDs, or specify their column with ",
                Argument("id_column"),
                ".",
            )
        if (indices < 0).any():
            unmatched_ids = format_names(ids[indices < 0], 5)
            notes.append(f"{block.origin}: excluded {unmatched_ids}, which no view contains.")
    notes.append("Rows were matched by sample ID.")
    return np.concatenate(block_ids[:view_block_count])[is_first_occurrence], block_indices


def _build_join_keys(
    block_ids: list[np.ndarray], view_block_count: int, notes: list[str]
) -> list[pd.Index]:
    """Return the join keys of each block: its IDs, normalised or truncated if more then match.

    IDs are normalised if a block has one that the first block lacks, and they stay unique within
    each block. They are truncated as barcodes if a block has no key in common with the first.
    """
    keys = [pd.Index(ids, dtype=object) for ids in block_ids]
    if not all(block_keys.isin(keys[0]).all() for block_keys in keys[1:]):
        normalized_keys = [pd.Index(normalize_ids(ids), dtype=object) for ids in block_ids]
        are_unique = all(block_keys.is_unique for block_keys in normalized_keys)
        if are_unique and _count_samples(normalized_keys) < _count_samples(keys):
            keys = normalized_keys
            notes.append("IDs that differ only in case, punctuation or leading zeros were matched.")
    has_disjoint_block = not all(block_keys.isin(keys[0]).any() for block_keys in keys[1:])
    if has_disjoint_block and (truncation := truncate_barcodes(keys, view_block_count)):
        truncated_keys, prefix_lengths = truncation
        if _count_samples(truncated_keys) < _count_samples(keys):
            keys, example_id = truncated_keys, block_ids[0][0]
            prefix = example_id[: min(prefix_lengths)]
            notes.append(f"IDs were matched by prefix, for example {example_id} as {prefix}.")
    return keys


def _count_samples(keys: list[pd.Index]) -> int:
    """Return the size of the union of `keys`."""
    return keys[0].append(keys[1:]).nunique()


def _validate_ids(block: SampleBlock, blocks: list[SampleBlock]) -> np.ndarray:
    """Return the IDs of `block`, which must exist, be complete and be unique."""
    if block.ids is None:
        block_with_ids = next(other for other in blocks if other.ids is not None)
        raise DataError(
            f"{block_with_ids.origin} has sample IDs and {block.origin} has none, so their rows "
            "cannot be matched. Add the IDs, or specify their column with ",
            Argument("id_column"),
            ". If the rows of all tables are in the same order, specify ",
            Argument("id_column", False),
            ".",
        )
    ids = pd.Series(block.ids)
    if ids.isna().any():
        row_number = ids.isna().argmax() + 1
        raise DataError(
            f"{block.origin} has no sample ID in data row {row_number}. Add it or remove the row."
        )
    if not ids.is_unique:
        duplicates = format_names(ids[ids.duplicated()].unique(), 5)
        raise DataError(
            f"{block.origin} has duplicate sample IDs ({duplicates}). Keep one row for each "
            "sample, or specify another column with ",
            Argument("id_column"),
            ".",
        )
    return block.ids


def _scatter_rows(values: np.ndarray, sample_indices: np.ndarray, sample_count: int) -> np.ndarray:
    """Return `sample_count` rows, where row `sample_indices[i]` is `values[i]`.

    The other rows are missing. A row of `values` whose index is -1 is dropped.
    """
    if np.array_equal(sample_indices, np.arange(sample_count)):
        return values
    if matrix_ops.is_sparse(values):
        description = "The view, with its missing rows,"
        return matrix_ops.scatter_sparse_rows(values, sample_indices, sample_count, description)
    missing_value = None if values.dtype.kind == "O" else np.nan
    dtype = np.result_type(values.dtype, np.float32)
    scattered = np.full((sample_count, *values.shape[1:]), missing_value, dtype)
    matched_rows = slice(None) if sample_indices.min() >= 0 else sample_indices >= 0
    scattered[sample_indices[matched_rows]] = values[matched_rows]
    return scattered


def _merge_column(columns: dict[str, np.ndarray], name: str, column: np.ndarray) -> str:
    """Add `column` to `columns`, and return its key.

    Several tables may contain the same column, each for different samples. Columns of the same
    name are merged if they agree wherever both are observed, and are numbered otherwise.
    """
    if name in columns:
        existing = columns[name]
        overlap = ~pd.isna(existing) & ~pd.isna(column)
        if existing.dtype == column.dtype and (existing[overlap] == column[overlap]).all():
            column = np.where(pd.isna(existing), column, existing)
        else:
            name = deduplicate_names([*columns, name])[-1]
    columns[name] = column
    return name


def _pop_labels(
    columns: dict[str, np.ndarray], candidates: list[str], options: ReadOptions, notes: list[str]
) -> np.ndarray | None:
    """Remove the label column from `columns` and return it, or return None if there is none."""
    if options.labels is False:
        return None
    # If `options.labels` names a table, the columns of that table are the candidates.
    if options.labels and (not candidates or options.labels.lower() in map(str.lower, columns)):
        name: str | None = resolve_name(options.labels, columns, "column of labels")
    else:
        name = _infer_label_column(columns, candidates, options)
    if name is None and options.labels:
        raise DataError(
            f"{options.labels} has no column of classes. Specify another table or column with ",
            Argument("labels"),
            ".",
        )
    if name is None:
        return None
    raw_labels = columns.pop(name)
    labels = unify_spellings(raw_labels)
    notes.append(f"The labels are {name}.")
    if labels is not raw_labels and (variants := sorted(set(raw_labels) - set(labels))):
        notes.append(
            f"Labels spelled {format_names(variants)} were changed to their most frequent spelling."
        )
    return normalize_dtype(labels)


def _infer_label_column(
    columns: dict[str, np.ndarray], candidates: list[str], options: ReadOptions
) -> str | None:
    """Return the name of the label column, from the first tier that is not empty.

    Only discrete columns that are not in `options.annotations` are eligible. The tiers are:

    1. `candidates` with a label name.
    2. `candidates` without a metadata name that are class columns, or the only such candidate.
    3. The only entry of `candidates`.
    4. Any column with a label name.
    5. Any class column with an outcome name.
    """
    annotations = {name.lower() for name in options.annotations}
    eligible = [
        name
        for name, column in columns.items()
        if name.lower() not in annotations and is_discrete(column)
    ]
    eligible_candidates = [name for name in eligible if name in candidates]
    non_metadata = [name for name in eligible_candidates if not _is_metadata_name(name)]
    tiers = (
        [name for name in eligible_candidates if is_label_name(name)],
        [name for name in non_metadata if len(non_metadata) == 1 or is_class_column(columns[name])],
        eligible_candidates if len(candidates) == 1 else [],
        [name for name in eligible if is_label_name(name.partition(" (")[0])],  # `label (2)` too
        [
            name
            for name in eligible
            if is_outcome_name(name) and is_class_column(unify_spellings(columns[name]))
        ],
    )
    first_tier = next(filter(None, tiers), [])
    return resolve_label_candidates({name: columns[name] for name in first_tier})


def _is_metadata_name(name: str) -> bool:
    """Return whether `name` denotes technical metadata, demographics, an ID or a subject."""
    return (
        is_technical_metadata_name(name)
        or is_demographic_name(name)
        or is_id_name(name)
        or is_subject_column_name(name)
    )
