"""Matching of sample IDs by a common prefix, as for TCGA barcodes that end in an aliquot code."""

import re

import pandas as pd

MIN_PREFIX_FIELDS = 2


def truncate_barcodes(
    keys: list[pd.Index], view_table_count: int
) -> tuple[list[pd.Index], list[int]] | None:
    """Truncate IDs at the field boundary that matches the most samples one to one.

    Parameters
    ----------
    keys : list of Index
        The IDs of each table.
    view_table_count : int
        The number of leading tables that hold views. They share one prefix length. Each later
        table, which may list patients rather than samples, is matched to them by its own length.

    Returns
    -------
    (list of Index, list of int) or None
        The matched IDs of each table, and the prefix lengths that were used. It is None if the IDs
        of some table differ in length.
    """
    if not all(len(set(map(len, index))) == 1 for index in keys):
        return None
    boundaries = {match.start() for index in keys for match in re.finditer(r"\W|_|$", index[0])}
    candidate_lengths = [
        length
        for length in sorted(boundaries, reverse=True)
        if _count_fields(keys[0][0][:length]) >= MIN_PREFIX_FIELDS
    ]

    def choose_length(indexes: list[pd.Index]) -> int:
        """Return the longest of the lengths that leave unique prefixes and the fewest samples."""
        sample_counts = {}
        for length in candidate_lengths:
            prefixes = [index.str[:length] for index in indexes]
            if all(index.is_unique for index in prefixes):
                sample_counts[length] = prefixes[0].append(prefixes[1:]).nunique()
        return min(sample_counts, key=sample_counts.__getitem__, default=max(boundaries))

    view_keys = keys[:view_table_count]
    lengths = [choose_length(view_keys)]
    matched_keys = [index.str[: lengths[0]] for index in view_keys]
    sample_index = matched_keys[0].append(matched_keys[1:]).unique()
    for index in keys[view_table_count:]:
        length = choose_length([sample_index, index])
        rows = sample_index.str[:length].get_indexer(index.str[:length])
        matched_keys.append(index.where(rows < 0, sample_index[rows]))
        lengths.append(length)
    return matched_keys, lengths


def _count_fields(barcode: str) -> int:
    return len(re.split(r"\W|_", barcode))
