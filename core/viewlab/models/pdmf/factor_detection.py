"""Part of a modification (`start`): the significant factors, and the views that share each.

Eq. 7 uses every latent dimension, fitting noise if there is no signal, and fitted noise appears to
be shared. So the factors are detected first, as in AJIVE: a direction is shared if views correlate
along it significantly, and private if it only exceeds the noise of one view.

Shapes: V views, n samples, m rows that the factors are fitted to, d features and K principal
components of a view, F factors, of which S are shared and P are private to a view.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.nn.eigensolver import compute_top_eigenvectors
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.rank_estimation import compute_row_scales, count_factors

# Bounds on time.
MAX_FIT_ROWS = 5000
MAX_VIEW_COMPONENTS = 64
MAX_TOTAL_COMPONENTS = 512
ROTATION_STEP_COUNT = 15

ROWS_PER_COMPONENT = 12  # views are also compared on one weak component for this many rows
# Tuned on synthetic factors; docs/benchmarks.md reports their recovery.
MIN_CORRELATION = 0.3  # a direction with a lower correlation is not shared, even if significant
RANK_MARGIN = 0.8  # added to the square root of a view's rank, to allow for sampling variation
MIN_RELATIVE_ENERGY = 0.15  # of a view in a factor, relative to the view with the most
ROTATION_ENERGY_FLOOR = 0.03  # the energy of a view that the rotation treats as negligible


class _ViewComponents(NamedTuple):
    """The leading principal components of one view."""

    basis: Tensor  # (m, K), on the CPU: the scores of the rows, with columns of unit norm
    projection: Tensor  # (d, K): maps features to those scores
    singular_values: Tensor  # (K,), on the CPU
    factor_count: int  # the number of leading components that exceed the view's noise

    @property
    def component_count(self) -> int:
        return len(self.singular_values)


def detect_factors(
    views: list[Tensor],
    view_weights: Tensor,
    groups: Tensor | None,
    max_components: int,
    trainer: Trainer,
) -> tuple[Tensor, Tensor]:
    """Return the shared and private factors of `views`.

    Parameters
    ----------
    views : list of Tensor of shape (n, d)
        The standardised views.
    view_weights : Tensor of shape (n, V)
        0 where a view is missing.
    groups : Tensor of shape (n,) or None
        The subject of each sample.
    max_components : int
        The largest number of principal components to examine in a view.
    trainer : Trainer

    Returns
    -------
    scores : Tensor of shape (n, F)
    support : Tensor of bool, of shape (V, F)
        Whether each view has each factor.
    """
    rows = trainer.sample_indices(len(view_weights), MAX_FIT_ROWS)
    k = min(max_components, MAX_VIEW_COMPONENTS, max(8, MAX_TOTAL_COMPONENTS // len(views)))
    components = [
        _fit_view_components(x[rows], view_weights[rows, v], k, trainer)
        for v, x in enumerate(views)
    ]
    shared = _find_shared_directions(components, None if groups is None else groups[rows].cpu())
    private = [_find_private_directions(*pair) for pair in zip(components, shared, strict=True)]
    private_blocks = torch.block_diag(*private).split([view.component_count for view in components])
    # For each view, (K, F): the combination of its components that gives each factor, or zero.
    directions = [torch.cat(pair, 1) for pair in zip(shared, private_blocks, strict=True)]
    directions = _rotate_within_supports(components, directions)
    energy = torch.stack([direction.square().sum(0) for direction in directions])  # (V, F)
    energy = energy.to(view_weights.device)
    scores = view_weights.new_zeros(len(view_weights), energy.shape[1])
    for v, x in enumerate(views):
        projection = components[v].projection @ directions[v].to(x.device)  # (d, F)
        scores += view_weights[:, v, None] * (x @ projection)
    return scores / (view_weights @ energy + 1e-6), energy > 0


def _fit_view_components(
    x: Tensor, row_weights: Tensor, k: int, trainer: Trainer
) -> _ViewComponents:
    """Return at most `k` weighted principal components of the view `x`, `(m, d)`."""
    x = x - (row_weights @ x) / row_weights.sum().clamp(min=1e-20)
    x *= row_weights.sqrt()[:, None]
    row_scales = compute_row_scales(x.square().sum(1).cpu().numpy())
    x *= torch.from_numpy(row_scales).to(x.device)[:, None]
    eigenvalues, eigenvectors = compute_top_eigenvectors(x, min(k, x.shape[1]), trainer.randn)
    scores = x @ eigenvectors
    squares = x.square_()
    statistics = (scores, eigenvectors, squares.sum(1), squares.sum(0))
    factor_count = count_factors(*(tensor.cpu().numpy() for tensor in statistics))
    # A weak component can also be shared, as every feature is if one view duplicates another.
    count = max(factor_count, int(row_weights.sum()) // ROWS_PER_COMPONENT)
    count = min(count, int((eigenvalues > 0).sum()))
    singular_values = eigenvalues[:count].sqrt()
    return _ViewComponents(
        basis=(scores[:, :count] / singular_values).cpu(),
        projection=eigenvectors[:, :count] / singular_values,
        singular_values=singular_values.cpu(),
        factor_count=factor_count,
    )


def _find_shared_directions(
    components: list[_ViewComponents], groups: Tensor | None
) -> list[Tensor]:
    """Return each view's block, `(K, S)`, of the shared directions; zero where it has no part."""
    widths = [view.component_count for view in components]
    correlation = torch.zeros(sum(widths), sum(widths))
    blocks = [block_row.split(widths, 1) for block_row in correlation.split(widths)]
    view_pairs = list(itertools.combinations([v for v, width in enumerate(widths) if width], 2))
    strata = [_decompose_by_group(view.basis, groups) for view in components]
    for u, v in view_pairs:
        for a, b in zip(strata[u], strata[v], strict=True):
            blocks[u][v].add_(_compute_significant_correlation(a, b, len(view_pairs)))
    eigenvalues, directions = torch.linalg.eigh(correlation + correlation.T)
    directions = directions[:, eigenvalues > MIN_CORRELATION]
    if not directions.numel():
        return list(directions.split(widths))
    grams = torch.stack([block.T @ block for block in directions.split(widths)])
    view_blocks = (directions @ _find_sparse_rotation(grams)).split(widths)
    energy = torch.stack([block.square().sum(0) for block in view_blocks])
    support = energy > MIN_RELATIVE_ENERGY * energy.amax(0)
    is_shared = support.sum(0) > 1
    return [(block * mask)[:, is_shared] for block, mask in zip(view_blocks, support, strict=True)]


def _decompose_by_group(basis: Tensor, groups: Tensor | None) -> list[Tensor]:
    """Return the between-group part of `basis`, with one row per group, and the within part."""
    if groups is None:
        return [basis]
    _, group_indices, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = basis.new_zeros(len(sizes), basis.shape[1]).index_add_(0, group_indices, basis)
    return [sums / sizes[:, None].sqrt(), basis - (sums / sizes[:, None])[group_indices]]


def _compute_significant_correlation(a: Tensor, b: Tensor, pair_count: int) -> Tensor:
    """Return `a.T @ b` without the canonical correlations that independent views would reach.

    The largest of those is the edge of Wachter's law. Rows that have a high leverage in both views
    reduce the effective sample size. The threshold grows with the number of pairs that are tested.
    """
    ranks = [float(basis.square().sum()) for basis in (a, b)]
    inverse_sample_size = float(a.square().sum(1) @ b.square().sum(1)) / (math.prod(ranks) + 1e-9)
    margin = RANK_MARGIN * math.sqrt(1 + math.log(pair_count) / 2)
    sines = [min(1, (math.sqrt(rank) + margin) * math.sqrt(inverse_sample_size)) for rank in ranks]
    null_correlation = math.sin(min(math.pi / 2, sum(map(math.asin, sines))))
    left, correlations, right = torch.linalg.svd(a.T @ b, full_matrices=False)
    is_significant = correlations > max(MIN_CORRELATION, null_correlation + 1e-4)
    return left * (correlations * is_significant) @ right


def _find_private_directions(view: _ViewComponents, shared: Tensor) -> Tensor:
    """Return the view's factors, `(K, P)`, that lie mostly outside the span of `shared`."""
    count = view.factor_count
    span = shared[:, shared.any(0)]
    projector = (span @ torch.linalg.pinv(span, rtol=0.05))[:count, :count]
    shared_fraction, directions = torch.linalg.eigh(projector)
    return F.pad(directions[:, shared_fraction < 0.5], (0, 0, 0, view.component_count - count))


def _rotate_within_supports(
    components: list[_ViewComponents], directions: list[Tensor]
) -> list[Tensor]:
    """Rotate each set of factors that belong to the same views onto its principal components.

    Such factors are otherwise identified only up to a rotation.
    """
    support = torch.stack([direction.any(0) for direction in directions])  # (V, F)
    view_grams = []
    for view, direction in zip(components, directions, strict=True):
        loadings = view.singular_values[:, None] * direction
        view_grams.append(loadings.T @ loadings / len(view.projection))
    gram = torch.stack(view_grams).sum(0)
    rotation = torch.zeros_like(gram)
    for pattern in {tuple(column) for column in support.T.tolist()}:
        indices = (torch.tensor(pattern) == support.T).all(1).nonzero()
        rotation[indices, indices.T] = torch.linalg.eigh(gram[indices, indices.T]).eigenvectors
    return [direction @ rotation for direction in directions]


def _find_sparse_rotation(grams: Tensor) -> Tensor:
    """Return the rotation, `(S, S)`, under which each direction belongs to the fewest views.

    Eigenvectors mix directions of similar strength, whichever views share them. With `grams[v]`
    the Gram matrix of view v's block, this minimises Σ ln(ROTATION_ENERGY_FLOOR + diagonal) by
    Newton steps on all pairs of directions at once.
    """
    rotation = identity = torch.eye(grams.shape[1])
    for _ in range(ROTATION_STEP_COUNT):
        rotated = rotation.T @ grams @ rotation
        energy = rotated.diagonal(dim1=1, dim2=2)
        slope = 1 / (energy + ROTATION_ENERGY_FLOOR)
        slope_difference = slope[:, None, :] - slope[:, :, None]
        curvature = (slope_difference * (energy[:, :, None] - energy[:, None, :])).sum(0)
        angles = -(slope_difference * rotated).sum(0) / (curvature + 0.1)
        angles = angles / (2 * angles.norm(dim=0).max()).clamp(min=1)
        # The Cayley transform of the skew-symmetric `angles` is orthogonal.
        rotation = rotation @ torch.linalg.solve(identity - angles / 2, identity + angles / 2)
    return rotation
