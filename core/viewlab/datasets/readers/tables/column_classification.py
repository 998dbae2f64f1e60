"""Classify the columns of a table as features or sample metadata, and encode the features."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.covariates import is_time_column_name
from viewlab.datasets.grouping import is_subject_column_name
from viewlab.datasets.readers.label_detection import (
    is_class_column,
    is_integer_valued,
    unify_spellings,
)
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    is_label_name,
    is_outcome_name,
    is_technical_metadata_name,
    normalize_name,
)
from viewlab.datasets.readers.sample_join import ViewMatrix
from viewlab.datasets.readers.tables.column_prefixes import is_feature_like_name, parse_prefix
from viewlab.datasets.readers.tables.id_detection import is_named_id_column, is_row_number_column
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.errors import Argument, DataError

MAX_CATEGORY_COUNT = 50
MIN_UNNAMED_COUNTER_ROWS = 10  # a shorter feature could equal 1, 2, 3, ... by chance

_COUNTER_NAME = re.compile(r"(.* )?(n|no|nr|num|number|counter|index|idx|row)|#")
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}\b.*|[A-Za-z]{3,9} \d\d?, \d{4}")


def classify_columns(
    table: Table, excluded_columns: set[int | None]
) -> tuple[list[int], list[int]]:
    """Return the indices of the feature columns and of the metadata columns.

    Empty columns, row counters and `excluded_columns` are in neither list.
    """
    feature_columns, metadata_columns, empty_titles, counter_titles = [], [], [], []
    nonempty_mask = table.nonempty_column_mask
    metadata_candidates = set(table.metadata_candidates)
    for j, title in enumerate(table.column_titles):
        if j in excluded_columns:
            continue
        if not nonempty_mask[j]:
            empty_titles.append(title)
        elif j not in metadata_candidates:
            feature_columns.append(j)
        elif _is_row_counter(table, j):
            counter_titles.append(title)
        elif _is_metadata_column(table, j):
            metadata_columns.append(j)
        else:
            feature_columns.append(j)
    if empty_titles:
        table.notes.append(
            f"{table.origin}: excluded the empty column(s) {format_names(empty_titles)}."
        )
    if counter_titles:
        table.notes.append(
            f"{table.origin}: excluded {format_names(counter_titles)}, which numbers the rows."
        )
    return feature_columns, metadata_columns


def build_view_matrix(table: Table, columns: Sequence[int], id_column: int | None) -> ViewMatrix:
    """Return `columns` as a view, with each categorical column one-hot encoded."""
    has_text, titles = table.has_text, table.column_titles
    categoricals = {j: _parse_categorical(table, j, id_column) for j in columns if has_text[j]}
    if not categoricals:
        start, stop = columns[0], columns[-1] + 1
        is_contiguous = list(columns) == list(range(start, stop))  # a slice avoids a copy
        values = table.numbers[:, start:stop] if is_contiguous else table.numbers[:, columns]
        return ViewMatrix(values, [titles[j] for j in columns] if table.has_header else None)
    feature_count = sum(
        len(categoricals[j].categories) if j in categoricals else 1 for j in columns
    )
    limits.check_cell_count(len(table) * feature_count, table.origin)
    blocks, feature_names = [], []
    for j in columns:
        if j in categoricals:
            codes, categories = categoricals[j].codes[:, None], categoricals[j].categories
            one_hot = codes == np.arange(len(categories))
            blocks.append(np.where(codes < 0, np.float32("nan"), one_hot))
            feature_names += [f"{titles[j]}={category}" for category in categories]
        else:
            blocks.append(table.numbers[:, j : j + 1])
            feature_names.append(titles[j])
    encoded_titles = format_names(titles[j] for j in categoricals)
    table.notes.append(f"{table.origin}: one-hot encoded the categories of {encoded_titles}.")
    return ViewMatrix(np.hstack(blocks), feature_names)


def _is_row_counter(table: Table, j: int) -> bool:
    """Return whether column `j` numbers the rows, and is unlikely to do so by chance.

    It must be named as an ID or a counter, or else have `MIN_UNNAMED_COUNTER_ROWS` rows and a name
    that does not resemble a feature's.
    """
    name = table.column_names[j]
    return is_row_number_column(table, j) and (
        is_named_id_column(table, j)
        or bool(_COUNTER_NAME.fullmatch(normalize_name(name) or name))
        or (len(table) >= MIN_UNNAMED_COUNTER_ROWS and not is_feature_like_name(name))
    )


def _is_metadata_column(table: Table, j: int) -> bool:
    """Return whether column `j` describes the samples and is not a feature.

    A time always does. A text column must have a metadata name or be free text. A numeric column
    must have a metadata name and be integer-valued; with an outcome name, it must also be a class
    column.
    """
    if is_time_column_name(table.column_names[j]):
        return True
    if table.is_text_column[j]:
        return _has_metadata_name(table, j) or _is_free_text(table, j)
    values = table.numbers[:, j]
    return (
        _has_metadata_name(table, j)
        and is_integer_valued(values)
        and (not is_outcome_name(table.column_names[j]) or is_class_column(values))
    )


def _has_metadata_name(table: Table, j: int) -> bool:
    """Return whether column `j` is named as a label, outcome, technical variable, subject or ID."""
    name = table.column_names[j]
    if name.lower() == "y":  # beside `x`, a numeric `y` is a coordinate
        return bool(table.is_text_column[j]) or "x" not in map(str.lower, table.column_names)
    return (
        parse_prefix(name).lower() in ("label", "class", "target")
        or is_label_name(name)
        or is_outcome_name(name)
        or is_technical_metadata_name(name)
        or is_subject_column_name(name)
        or is_named_id_column(table, j)
    )


def _is_free_text(table: Table, j: int) -> bool:
    """Return whether text column `j` contains dates, or too many unique values for categories.

    The limit is `MAX_CATEGORY_COUNT`, or 3 if every value is unique.
    """
    unique_count = table.count_unique(j)
    is_all_unique = unique_count == table.get_observed_mask(j).sum()
    has_high_cardinality = unique_count > (3 if is_all_unique else MAX_CATEGORY_COUNT)
    return table.is_majority_match(j, _DATE) or (has_high_cardinality and table.is_categorical(j))


def _parse_categorical(table: Table, j: int, id_column: int | None) -> pd.Categorical:
    """Return column `j` as categories. Raise `DataError` if it is numeric with invalid cells."""
    cells = table.get_text(j)
    if not table.is_categorical(j):
        row_index = int(table.text_mask[:, j].argmax())
        sample_id = "" if id_column is None else f" ({table.get_text(id_column)[row_index]})"
        raise DataError(
            f"{table.origin}: {cells[row_index][:40]!r} in column {table.column_titles[j]!r}, data "
            f"row {row_index + 1}{sample_id}, is not a valid number. Correct or clear the cell, or "
            "exclude the column from the views with ",
            Argument("annotations"),
            ".",
        )
    return pd.Categorical(unify_spellings(cells))
