"""Truncated eigendecomposition of `x.T @ x` on any device, in time linear in both sizes of `x`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

OVERSAMPLING = 16  # extra columns of the random subspace
POWER_ITERATION_COUNT = 2
RANK_TOLERANCE = 1e-6  # an eigenvalue below this fraction of the largest counts as zero


def compute_top_eigenvectors(
    x: Tensor, k: int, randn: Callable[..., Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the `k` largest eigenvalues of `x.T @ x` and their eigenvectors.

    A matrix with more than `4 * k` columns is first reduced by randomised power iteration.

    Parameters
    ----------
    x : Tensor of shape (n, d)
    k : int
        The number of eigenpairs. Those beyond the rank of `x` are zero.
    randn : callable
        Returns standard normal samples of a given shape, on the device of `x`.

    Returns
    -------
    eigenvalues : Tensor of shape (k,)
        In descending order.
    eigenvectors : Tensor of shape (d, k)
    """
    n, d = x.shape
    if d <= 4 * k:
        eigenvalues, eigenvectors = _decompose_gram(x)
    else:
        if n <= 2 * k:
            left_subspace = torch.eye(n, device=x.device)
        else:
            left_subspace = x @ randn(d, k + OVERSAMPLING)
            for _ in range(POWER_ITERATION_COUNT):
                left_subspace = x @ _orthonormalize(x.T @ _orthonormalize(left_subspace))
        right_subspace = _orthonormalize(x.T @ _orthonormalize(left_subspace))
        eigenvalues, rotation = _decompose_gram(x @ right_subspace)
        eigenvectors = right_subspace @ rotation
    padding = (0, max(0, k - len(eigenvalues)))
    return F.pad(eigenvalues[:k], padding), F.pad(eigenvectors[:, :k], padding)


def refine_eigenvectors(eigenvectors: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors after one power iteration, by Nyström's method.

    `product` is the covariance matrix times `eigenvectors`. Both have shape `(d, k)`.
    """
    values, vectors = torch.linalg.eigh((eigenvectors.T @ product).cpu().double())
    inverse_root = vectors * torch.where(values > RANK_TOLERANCE * values[-1], values.rsqrt(), 0)
    factor = product @ inverse_root.float().to(eigenvectors.device)
    return _decompose_gram(factor)[0], _orthonormalize(factor)


def _decompose_gram(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return all eigenvalues of `x.T @ x`, in descending order, and their eigenvectors."""
    # A matrix this small is decomposed faster on the CPU, and MPS has no eigensolver.
    values, vectors = torch.linalg.eigh((x.T @ x).cpu().double())
    is_nonzero = values > RANK_TOLERANCE * values[-1]
    values, vectors = (values * is_nonzero).flip(0), (vectors * is_nonzero).flip(1)
    return values.float().to(x.device), vectors.float().to(x.device)


def _orthonormalize(x: Tensor) -> Tensor:
    """Return an orthonormal basis of the column space of `x`."""
    values, vectors = _decompose_gram(x)
    return x @ (vectors * values.clamp(min=1e-30).rsqrt())
