"""A table in which each cell is classified as a number, text or a missing value."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from viewlab.datasets.readers.name_heuristics import (
    deduplicate_names,
    format_names,
    is_feature_id_name,
    is_id_name,
)
from viewlab.datasets.readers.tables.type_inference import convert_to_objects, parse_columns
from viewlab.errors import Argument, DataError

Indexer = int | slice | np.ndarray

GENERATED_ID_NAME = "sample ID"  # the name of an ID column that was a header or an index
EDGE_COLUMN_COUNT = 50  # numeric metadata is only expected this close to either end of a table
PATTERN_SAMPLE_SIZE = 50

_FORMATTED_NUMBER = re.compile(r"[-+($€£]*\d[\d,]*(\.\d+)? ?[-%)€]?")
_FEATURE_METADATA_NAME = re.compile(
    r"(?i)chr|chrom(osome)?|start|end|strand|length|locus.id|entrez.*"
)


class TableRole(Enum):
    """The content of a table whose layout is known from its format. Its samples are in rows."""

    VIEW = auto()
    METADATA = auto()


@dataclass(eq=False)
class Table:
    """The header and the parsed cells of a file or sheet.

    Attributes
    ----------
    name : str
        The name of the view that the table becomes.
    origin : str
        The file, and the sheet if there are several, for messages.
    column_names : list of str
        The header, with "" for an unnamed column.
    numbers : ndarray of shape (row_count, column_count)
        The numeric value of each cell, or NaN if the cell is text or missing.
    text_mask : bool ndarray of shape (row_count, column_count)
        Whether each cell is text, that is, neither a number nor missing.
    get_cells : callable
        Takes arrays of row and column indices, and returns that block as an object array of
        strings, with None for missing values.
    notes : list of str
        The decisions made about this table.
    role : TableRole or None
        None if the role and the orientation have to be inferred.
    split : ndarray of shape (row_count,) or None
        The split of each row, if the table was stacked from one table for each split.
    parent_name : str
        The name of the directory, or of the R list, that contains the table.
    """

    name: str
    origin: str
    column_names: list[str]
    numbers: np.ndarray
    text_mask: np.ndarray
    get_cells: Callable[[np.ndarray, np.ndarray], np.ndarray]
    notes: list[str] = field(default_factory=list)
    role: TableRole | None = None
    split: np.ndarray | None = None
    parent_name: str = ""

    def __post_init__(self) -> None:
        self._text_cache: dict[int, np.ndarray] = {}
        self._unique_count_cache: dict[int, int] = {}

    @classmethod
    def from_columns(
        cls,
        name: str,
        origin: str,
        column_names: list[str],
        columns: Sequence[pa.ChunkedArray],
        decimal_mark: str,
    ) -> "Table":
        """Build a table from Arrow columns of strings or numbers."""

        def get_cells(rows: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
            if not len(rows):
                return np.empty((0, len(column_indices)), object)
            first_row, row_span = rows.min(), np.ptp(rows) + 1
            chunks = [
                chunk
                for j in column_indices
                for chunk in columns[j].slice(first_row, row_span).cast(pa.string()).chunks
            ]
            block = convert_to_objects(pa.chunked_array(chunks, pa.string()))
            return block.reshape(len(column_indices), row_span).T[rows - first_row]

        numbers, text_mask = parse_columns(columns, decimal_mark)
        return cls(name, origin, column_names, numbers, text_mask, get_cells)

    @classmethod
    def from_frame(
        cls, name: str, origin: str, frame: pd.DataFrame, role: TableRole | None
    ) -> "Table":
        """Build a table from a frame of strings whose index contains the sample IDs."""
        columns = [
            pa.chunked_array([pa.array(values, pa.string(), from_pandas=True)])
            for values in [frame.index, *(column for _, column in frame.items())]
        ]
        table = cls.from_columns(name, origin, [GENERATED_ID_NAME, *frame.columns], columns, ".")
        return replace(table, role=role)

    @classmethod
    def from_matrix(
        cls,
        name: str,
        origin: str,
        sample_ids: list[str],
        feature_names: list[str],
        values: np.ndarray,
        role: TableRole | None,
    ) -> "Table":
        """Build a table from `values`, of shape `(len(sample_ids), len(feature_names))`."""
        numbers, id_cells = np.insert(values, 0, np.nan, axis=1), np.array(sample_ids, object)
        text_mask = np.zeros(numbers.shape, bool)
        text_mask[:, 0] = True

        def get_cells(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            block = numbers[np.ix_(rows, columns)]
            strings = np.where(np.isnan(block), np.array(None), block.astype(str).astype(object))
            return np.where(columns == 0, id_cells[rows, None], strings)

        column_names = [GENERATED_ID_NAME, *feature_names]
        return cls(name, origin, column_names, numbers, text_mask, get_cells, role=role)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def column_count(self) -> int:
        """The number of columns."""
        return len(self.column_names)

    @cached_property
    def column_titles(self) -> list[str]:
        """A unique name for each column, such as `column 3` for an unnamed one."""
        return deduplicate_names(
            name or f"column {number}" for number, name in enumerate(self.column_names, 1)
        )

    @property
    def has_header(self) -> bool:
        """Whether any column has a name."""
        return any(self.column_names)

    @property
    def has_descriptive_header(self) -> bool:
        """Whether any column has a name that does not consist only of digits."""
        return not all(name.isdigit() for name in self.column_names if name)

    @cached_property
    def nonempty_row_mask(self) -> np.ndarray:
        """Whether each row has an observed cell."""
        mask = self.get_observed_mask(0)  # the first column decides nearly every row
        mask[~mask] = self.get_observed_mask(slice(None), ~mask).any(axis=1)
        return mask

    @cached_property
    def nonempty_column_mask(self) -> np.ndarray:
        """Whether each column has an observed cell."""
        mask = self.get_observed_mask(slice(None), 0)
        mask[~mask] = self.get_observed_mask(~mask).any(axis=0)
        return mask

    @cached_property
    def has_text(self) -> np.ndarray:
        """Whether each column has at least one text cell."""
        return np.asarray(self.text_mask.any(axis=0))

    @cached_property
    def is_text_column(self) -> np.ndarray:
        """Whether more than half of the observed cells of each column are text."""
        mask = self.has_text.copy()
        text_counts = self.text_mask[:, mask].sum(axis=0)
        mask[mask] = 2 * text_counts > self.get_observed_mask(mask).sum(axis=0)
        return mask

    @cached_property
    def metadata_candidates(self) -> list[int]:
        """The indices of the text columns and of the `EDGE_COLUMN_COUNT` columns at either end.

        Only these can be IDs, labels or annotations, so a gene called `IDS` or `GT` among
        thousands of columns remains a feature.
        """
        indices = np.arange(self.column_count)
        is_near_edge = np.minimum(indices, indices[::-1]) < EDGE_COLUMN_COUNT
        return np.flatnonzero(self.is_text_column | is_near_edge).tolist()

    @cached_property
    def feature_name_column(self) -> int | None:
        """The index of the column that would name the features if they were in rows.

        In order of preference, it is the first column if that is text, a text column with a
        feature ID name, the first column if it is named as an ID or is an empty corner, or the
        first text column.
        """
        if self.is_text_column[0]:
            return 0
        text_columns = np.flatnonzero(self.is_text_column).tolist()
        for j in text_columns:
            if is_feature_id_name(self.column_names[j]):
                return j
        corner = self.column_names[0]
        if is_id_name(corner) or is_feature_id_name(corner) or (self.has_header and not corner):
            return 0
        return text_columns[0] if text_columns else None

    def get_observed_mask(self, columns: Indexer, rows: Indexer = slice(None)) -> np.ndarray:
        """Return whether each selected cell is a number or text, as opposed to missing."""
        return self.text_mask[rows, columns] | ~np.isnan(self.numbers[rows, columns])

    def get_text(self, j: int) -> np.ndarray:
        """Return column `j` as an object array of strings, with None for missing values."""
        if j not in self._text_cache:
            self._text_cache[j] = self.get_cells(np.arange(len(self)), np.array([j]))[:, 0]
        return self._text_cache[j]

    def get_values(self, j: int) -> np.ndarray:
        """Return column `j` as strings if it has a text cell, and otherwise as float64."""
        if self.text_mask[:, j].any():
            return self.get_text(j)
        # `numbers` may be float32, so the text is parsed again for full precision.
        exact = pd.to_numeric(self.get_text(j), errors="coerce").astype(float)
        rounded = self.numbers[:, j].astype(float)
        return np.where(np.isclose(exact, rounded), exact, rounded)

    def count_unique(self, j: int) -> int:
        """Return the number of unique strings in column `j`, not counting missing values."""
        if j not in self._unique_count_cache:
            # Sorting 64-bit hashes is several times faster than building a set of a million IDs.
            hashes = np.sort(np.fromiter(map(hash, self.get_text(j)), np.int64, len(self)))
            hashes = hashes[hashes != hash(None)]
            self._unique_count_cache[j] = int(np.count_nonzero(np.diff(hashes))) + bool(len(hashes))
        return self._unique_count_cache[j]

    def is_majority_match(self, j: int, pattern: re.Pattern[str]) -> bool:
        """Return whether `pattern` matches over half of the first text cells of column `j`."""
        rows = np.flatnonzero(self.text_mask[:, j])[:PATTERN_SAMPLE_SIZE]
        cells = self.get_cells(rows, np.array([j]))[:, 0]
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)

    def is_categorical(self, j: int) -> bool:
        """Return whether column `j` is text, other than formatted numbers such as `12%`."""
        return bool(self.is_text_column[j]) and not self.is_majority_match(j, _FORMATTED_NUMBER)

    def to_frame(self) -> pd.DataFrame:
        """Return the non-empty rows as a frame of strings."""
        cells = self.get_cells(np.flatnonzero(self.nonempty_row_mask), np.arange(self.column_count))
        return pd.DataFrame(cells, columns=self.column_titles)

    def rename_columns(self, column_names: list[str]) -> None:
        """Replace the header in place, and invalidate `column_titles`."""
        self.column_names = column_names
        vars(self).pop("column_titles", None)

    def select_rows(self, row_mask: np.ndarray) -> "Table":
        """Return a table of the rows in `row_mask`, which shares `notes` with this one."""
        if row_mask.all():
            return self
        return self._take_block(np.flatnonzero(row_mask), np.arange(self.column_count))

    def select_columns(self, column_mask: np.ndarray) -> "Table":
        """Return a table of the columns in `column_mask`, which shares `notes` with this one."""
        if column_mask.all():
            return self
        return self._take_block(np.arange(len(self)), np.flatnonzero(column_mask))

    def transpose(self) -> "Table":
        """Return the transpose of a table that has its samples in columns.

        The header becomes a first column of sample IDs, and `feature_name_column` becomes the
        header. Columns of feature metadata are dropped.
        """
        name_column = self.feature_name_column
        is_metadata = self._find_feature_metadata()
        if excluded := [
            self.column_titles[j] for j in np.flatnonzero(is_metadata) if j != name_column
        ]:
            self.notes.append(
                f"{self.origin}: excluded {format_names(excluded)}, which describe features."
            )
        if name_column is not None:
            is_metadata[name_column] = True
        if is_metadata.all():
            raise DataError(
                f"{self.origin} has no columns of samples. Specify ",
                Argument("samples_in", "rows"),
                ".",
            )
        body = self.select_rows(self.nonempty_row_mask)
        if name_column is None:
            feature_names = [""] * len(body)
        else:
            feature_names = [name or "" for name in body.get_text(name_column)]
        sample_columns, get_body_cells = np.flatnonzero(~is_metadata), body.get_cells
        numbers, text_mask = body.numbers.T[sample_columns], body.text_mask.T[sample_columns]
        if not self.has_header:
            return replace(
                self,
                column_names=feature_names,
                numbers=numbers,
                text_mask=text_mask,
                get_cells=lambda rows, columns: get_body_cells(columns, sample_columns[rows]).T,
            )
        sample_ids = np.array([self.column_names[j] or None for j in sample_columns], object)

        def get_cells(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            cells = get_body_cells(np.maximum(columns - 1, 0), sample_columns[rows]).T
            return np.where(columns == 0, sample_ids[rows, None], cells)

        return replace(
            self,
            column_names=[GENERATED_ID_NAME, *feature_names],
            numbers=np.insert(numbers, 0, np.nan, axis=1),
            text_mask=np.insert(text_mask, 0, sample_ids.astype(bool), axis=1),
            get_cells=get_cells,
        )

    def _take_block(self, row_indices: np.ndarray, column_indices: np.ndarray) -> "Table":
        """Return a table of the cells at `row_indices` and `column_indices`."""
        get_cells = self.get_cells  # capturing `self` would keep its arrays in memory
        return replace(
            self,
            column_names=[self.column_names[j] for j in column_indices],
            numbers=self.numbers[row_indices].take(column_indices, axis=1),
            text_mask=self.text_mask[row_indices].take(column_indices, axis=1),
            get_cells=lambda rows, columns: get_cells(row_indices[rows], column_indices[columns]),
            split=None if self.split is None else self.split[row_indices],
        )

    def _find_feature_metadata(self) -> np.ndarray:
        """Return whether each column describes the features, given that they are in rows.

        These are the text columns, unless they are the majority; columns with names such as
        `chromosome` or `gene_id`; and a first column that is named as an ID or is an empty corner.
        """
        is_metadata = self.is_text_column & (self.is_text_column.mean() <= 0.5)
        is_metadata |= [
            bool(_FEATURE_METADATA_NAME.fullmatch(name)) or is_feature_id_name(name)
            for name in self.column_names
        ]
        corner = self.column_names[0]
        is_metadata[0] |= self.has_header and (not corner or is_id_name(corner))
        return is_metadata
