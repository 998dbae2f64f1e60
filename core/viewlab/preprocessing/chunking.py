"""Row chunks that bound the memory of the scaler, the audit and both models."""

from collections.abc import Iterator

import torch

MAX_CPU_CHUNK_CELLS = 2**21  # small enough for the cache
MAX_GPU_CHUNK_CELLS = 2**25  # large enough to saturate the device


def iter_row_chunks(row_count: int, cells_per_row: int, device: torch.device) -> Iterator[slice]:
    """Return consecutive slices that cover `row_count` rows, with a size that suits `device`."""
    max_cells = MAX_CPU_CHUNK_CELLS if device.type == "cpu" else MAX_GPU_CHUNK_CELLS
    chunk_size = max(1, max_cells // max(1, cells_per_row))
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))
