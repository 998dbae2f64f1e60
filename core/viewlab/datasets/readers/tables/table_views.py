"""Convert each table to a `SampleBlock` of views and metadata columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from viewlab.datasets.readers.label_detection import decode_one_hot
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    is_demographic_name,
    is_label_name,
    is_outcome_name,
    is_technical_metadata_name,
)
from viewlab.datasets.readers.read_options import ReadOptions, resolve_name
from viewlab.datasets.readers.sample_join import SampleBlock
from viewlab.datasets.readers.tables.column_classification import (
    build_view_matrix,
    classify_columns,
)
from viewlab.datasets.readers.tables.column_prefixes import (
    infer_prefix_groups,
    parse_prefix,
    select_by_prefix,
)
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.errors import Argument, DataError

MAX_ANNOTATION_COUNT = 50

_DEFAULT_VECTOR_NAMES = ("", "0", "x", "V1")  # the headers that pandas and R write for a vector


def build_metadata_block(table: Table, id_column: int | None, options: ReadOptions) -> SampleBlock:
    """Convert a table of labels or annotations to a block without views."""
    block = _create_block(table, id_column)
    feature_columns, metadata_columns = classify_columns(table, {id_column})
    columns = sorted(feature_columns + metadata_columns)
    if options.labels:
        is_label_table = options.labels.lower() == table.name.lower()
    else:
        is_label_table = is_label_name(table.name) or len(columns) == 1
    if is_label_table and (classes := _decode_one_hot_columns(table, columns)) is not None:
        block.columns[table.name] = classes
    elif len(columns) == 1 and table.column_names[columns[0]] in _DEFAULT_VECTOR_NAMES:
        block.columns[table.name] = table.get_values(columns[0])
    else:
        block.columns = {table.column_titles[j]: table.get_values(j) for j in columns}
    if is_label_table:
        named_columns = [name for name in block.columns if _is_label_or_outcome_name(name)]
        block.label_columns = named_columns or list(block.columns)
    return block


def build_view_block(
    table: Table, id_column: int | None, options: ReadOptions, is_wide: bool, is_only_table: bool
) -> SampleBlock:
    """Convert a table of features to a block of views and metadata columns.

    Parameters
    ----------
    table : Table
        The table, with its samples in rows.
    id_column : int or None
        The index of the column of sample IDs.
    options : ReadOptions
        The columns that it names as labels or annotations are excluded from the views.
    is_wide : bool
        Whether the columns may be grouped into several views.
    is_only_table : bool
        Whether the source has no other table, so that a categorical column may be the labels.
    """
    block = _create_block(table, id_column)
    names, titles = table.column_names, table.column_titles
    requested_columns = {
        j for j, title in enumerate(titles) if title.lower() in options.non_feature_names
    }
    feature_columns, metadata_columns = classify_columns(table, {id_column, *requested_columns})
    class_flags = [j for j in metadata_columns if is_label_name(parse_prefix(names[j]))]
    if (classes := _decode_one_hot_columns(table, class_flags)) is not None:
        block.columns[parse_prefix(names[class_flags[0]])] = classes
        metadata_columns = [j for j in metadata_columns if j not in class_flags]

    categorical_columns = [j for j in feature_columns if table.is_categorical(j)]
    can_infer_labels = is_only_table and not any(
        _is_label_or_outcome_name(names[j]) for j in metadata_columns
    )
    # Without other labels, a single categorical column at either end is the labels.
    has_edge_labels = can_infer_labels and categorical_columns in (
        feature_columns[:1],
        feature_columns[-1:],
    )
    groups = _group_columns(table, feature_columns, options) if is_wide else {}
    if has_edge_labels and not options.views and categorical_columns in groups.values():
        # The name of the label column was mistaken for the prefix of a view.
        numeric_columns = [j for j in feature_columns if j not in categorical_columns]
        groups = _group_columns(table, numeric_columns, options)
    if not groups:
        # Categorical columns are annotations if they are under a tenth of the features.
        are_metadata = has_edge_labels or 10 * len(categorical_columns) < len(feature_columns)
        excluded_columns = set(categorical_columns if are_metadata else ())
        groups = {table.name: [j for j in feature_columns if j not in excluded_columns]}
    view_columns = {j for columns in groups.values() for j in columns}
    if not view_columns:
        raise DataError(
            f"{table.origin} has no column of features. Exclude it with ", Argument("views"), "."
        )
    block.views = {
        name: build_view_matrix(table, columns, id_column) for name, columns in groups.items()
    }

    annotation_columns = {*feature_columns, *metadata_columns} - view_columns
    ungrouped = [
        j for j in feature_columns if j not in view_columns and not table.is_text_column[j]
    ]
    if len(ungrouped) > MAX_ANNOTATION_COUNT or (options.views and ungrouped):
        ungrouped_names = format_names(titles[j] for j in ungrouped)
        table.notes.append(f"{table.origin}: excluded {ungrouped_names}, which no view contains.")
        annotation_columns.difference_update(ungrouped)
    annotation_columns.update(requested_columns, categorical_columns[:MAX_ANNOTATION_COUNT])
    block.columns |= {
        titles[j]: table.get_values(j) for j in sorted(annotation_columns) if j != id_column
    }
    label_candidates = [
        titles[j]
        for j in categorical_columns
        if j not in view_columns
        and not (is_demographic_name(titles[j]) or is_technical_metadata_name(titles[j]))
    ]
    if can_infer_labels and len(label_candidates) == 1:
        block.label_columns = label_candidates
    return block


def _is_label_or_outcome_name(name: str) -> bool:
    """Return whether `name` is a label name or an outcome name."""
    return is_label_name(name) or is_outcome_name(name)


def _create_block(table: Table, id_column: int | None) -> SampleBlock:
    """Return a block with the sample IDs of `table`, and no views or columns."""
    if id_column is None:
        return SampleBlock(table.origin, len(table), None)
    title = table.column_titles[id_column]
    table.notes.append(f"{table.origin}: the sample IDs are in {title!r}.")
    return SampleBlock(table.origin, len(table), table.get_text(id_column))


def _decode_one_hot_columns(table: Table, columns: list[int]) -> np.ndarray | None:
    """Return the title of the column that is 1 in each row, or None if they are not one-hot."""
    if len(columns) < 2 or (codes := decode_one_hot(table.numbers[:, columns])) is None:
        return None
    class_names = np.array([*(table.column_titles[j] for j in columns), None], object)
    return class_names[np.nan_to_num(codes, nan=-1).astype(int)]


def _group_columns(
    table: Table, feature_columns: list[int], options: ReadOptions
) -> dict[str, list[int]]:
    """Map each view of a wide table to its column indices, by `options.views` or by prefix."""
    if isinstance(options.views, Mapping):
        return {
            view_name: _resolve_view_columns(table, view_name, column_names, options)
            for view_name, column_names in options.views.items()
        }
    names = {j: table.column_names[j] for j in feature_columns}
    if options.views:
        return {prefix: select_by_prefix(prefix, names) for prefix in options.views}
    if groups := infer_prefix_groups(names):
        prefixes = format_names(groups)
        table.notes.append(f"{table.origin}: columns were grouped by prefix: {prefixes}.")
    return groups


def _resolve_view_columns(
    table: Table, view_name: str, column_names: Sequence[str], options: ReadOptions
) -> list[int]:
    """Return the indices of the `column_names` that the user listed for the view `view_name`."""
    if not column_names:
        raise DataError(f"View {view_name!r} has no columns. Add columns to it, or remove it.")
    if options.labels and options.labels.lower() in map(str.lower, column_names):
        raise DataError(
            f"Column {options.labels!r} contains the labels. Remove it from view {view_name!r}."
        )
    indices = {title: j for j, title in enumerate(table.column_titles)}
    return [
        indices[name if name in indices else resolve_name(name, indices, "column")]
        for name in column_names
    ]
