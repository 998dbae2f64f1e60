"""A hash of each row of a matrix, which identifies equal rows on any device."""

import torch
from torch import Tensor


def hash_rows(x: Tensor, column_offset: int = 0) -> Tensor:
    """Return a 64-bit hash, `(n, 1)`, of each row of `x`, whose first column is `column_offset`.

    Integer arithmetic wraps around, so the hash is the same on any device and in any batch.
    """
    multipliers = torch.arange(column_offset + 1, column_offset + 1 + x.shape[1], device=x.device)
    for _ in range(3):  # mix the bits, so that no two sets of columns have the same sum
        multipliers = multipliers * 0x2545F4914F6CDD1D
        multipliers = multipliers ^ (multipliers >> 29)
    bits = x.nan_to_num(1e-37).view(torch.int32)
    return (bits * (multipliers | 1)).sum(1, keepdim=True)
