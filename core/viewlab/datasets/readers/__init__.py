"""Readers that convert a user's files to a `Dataset`, by the rules in docs/formats.md."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Literal

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.anndata_reader import is_anndata_object, read_anndata_object
from viewlab.datasets.readers.postprocessing import describe_dataset, validate_dataset
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions
from viewlab.datasets.readers.source_files import (
    SUPPORTED_SUFFIXES,
    Source,
    SourceFiles,
    collect_files,
)
from viewlab.errors import DataError

__all__ = ["SUPPORTED_SUFFIXES", "OptionChoices", "list_choices", "read_source"]

# Each module defines `read_files(files, options)` and `list_choices(files)`. It is imported lazily.
_READER_MODULES = {
    "activities": "uci_dsa_reader",
    "arrays": "array_formats.array_reader",
    "images": "image_reader",
    "annotated": "anndata_reader",
    "tenx": "tenx_reader",
    "tables": "tables.table_reader",
}


def read_source(
    source: Source,
    *,
    views: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    labels: str | Literal[False] | None = None,
    id_column: str | Literal[False] | None = None,
    samples_in: str | Mapping[str, str] | None = None,
    annotations: Sequence[str] | None = None,
    decimal: str | None = None,
) -> Dataset:
    """Read a dataset from files. Each keyword argument that is None is inferred.

    Parameters
    ----------
    source : path, list of paths, AnnData or MuData
        The files, directories or zip archives to read.
    views : list of str or dict of str to list of str, optional
        The variables, tables, sheets or column prefixes to use as views, in order. For a single
        wide table, a dict maps the name of each view to its columns.
    labels : str or False, optional
        The variable, table or column that contains the labels, or False for no labels.
    id_column : str or False, optional
        The column of sample IDs, or False to match the rows of the tables by position.
    samples_in : {"rows", "columns"} or dict, optional
        The orientation of the samples. A dict specifies it for individual tables or variables.
    annotations : list of str, optional
        The columns or variables to exclude from the views and store as annotations.
    decimal : {".", ","}, optional
        The decimal mark of the text tables in which it is ambiguous.

    Returns
    -------
    Dataset
        The data. Its `notes` describe each decision that the reader made.

    Raises
    ------
    DataError
        If the source is corrupt, too large, inconsistent or ambiguous.
    """
    options = ReadOptions(views or None, labels, id_column, samples_in, annotations or (), decimal)
    if is_anndata_object(source):
        data = validate_dataset(read_anndata_object(source, options))
        return replace(data, notes=(*data.notes, *describe_dataset(data)))
    with _open_source(source) as (reader, files):
        data = validate_dataset(reader.read_files(files, options))
    notes = (*data.notes, *files.notes, *describe_dataset(data))
    return replace(data, name=files.name, notes=notes)


def list_choices(source: Source) -> OptionChoices:
    """List the values that each keyword of `read_source` accepts for `source`.

    Parameters
    ----------
    source : path or list of paths
        The files, directories or zip archives. They may be too ambiguous for `read_source`.

    Returns
    -------
    OptionChoices
        The names that a form can offer for each keyword.
    """
    with _open_source(source) as (reader, files):
        return reader.list_choices(files)


@contextmanager
def _open_source(source: Source) -> Iterator[tuple[ModuleType, SourceFiles]]:
    """Yield the reader module and the files of `source`.

    A `DataError` that names none of the files is prefixed with the name of the source.
    """
    with collect_files(source) as files:
        try:
            yield import_module(f"{__name__}.{_READER_MODULES[files.kind]}"), files
        except DataError as error:
            if any(path.name in str(error) for path in files.paths):
                raise
            raise DataError(f"{files.display_name}: ", *error.args) from error
