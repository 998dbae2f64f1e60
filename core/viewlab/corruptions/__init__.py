"""Reproducible corruptions of a dataset. Each kind is a subclass of `Corruption`."""

import pkgutil
from collections.abc import Iterable, Sequence
from importlib import import_module

import numpy as np

from viewlab.corruptions.base import KINDS, Corruption, get_all_setting_specs, get_kind_setting
from viewlab.datasets.dataset import Dataset
from viewlab.settings import MAX_SEED

__all__ = [
    "KINDS",
    "Corruption",
    "add_noise",
    "corrupt",
    "get_all_setting_specs",
    "get_kind_setting",
]

for _module in pkgutil.iter_modules(__path__):  # defining a subclass registers it in KINDS
    import_module(f"{__name__}.{_module.name}")


def corrupt(
    data: Dataset, corruptions: Iterable[Corruption], test_rows: np.ndarray | None = None
) -> Dataset:
    """Apply each of `corruptions` to `data`, in order.

    Parameters
    ----------
    data : Dataset
        The clean data, which is not modified.
    corruptions : iterable of Corruption
        The corruptions to apply.
    test_rows : ndarray, optional
        The test rows, as a boolean mask of shape (n_samples,) or as indices. It is required if a
        corruption has `rows="train"` or `rows="test"`.

    Returns
    -------
    Dataset
        The corrupted data. Its `corrupted` mask, of shape (n_samples, n_views), marks the
        corrupted views of each sample.
    """
    clean = data
    for corruption in corruptions:
        data = corruption.apply(data, clean, test_rows)
    return data


def add_noise(
    data: Dataset,
    views: Sequence[str] | None = None,
    strength: float = 1.0,
    fraction: float = 0.5,
    random_state: int | None = 0,
    *,
    rows: np.ndarray | None = None,
    absolute: bool = False,
) -> Dataset:
    """Replace x with `x + strength * s * eps` in a random `fraction` of the samples.

    `eps` is standard normal, and `s` is the standard deviation of each feature.

    Parameters
    ----------
    data : Dataset
        The clean data, which is not modified.
    views : sequence of str, optional
        The names of the views to corrupt. The default is all views.
    strength : float, default=1.0
        The standard deviation of the noise, in units of `s`.
    fraction : float, default=0.5
        The fraction of the eligible samples to corrupt.
    random_state : int or None, default=0
        The seed for the choice of samples and for the noise. None draws a new seed.
    rows : ndarray, optional
        The eligible samples, as a boolean mask of shape (n_samples,) or as indices. The default
        is all samples.
    absolute : bool, default=False
        If True, `s` is 1, so `strength` is in the units of the data.

    Returns
    -------
    Dataset
        The noisy data. Its `corrupted` mask, of shape (n_samples, n_views), marks the noisy views
        of each sample.
    """
    if views is not None and len(views) == 0:
        return data
    if random_state is None:
        random_state = int(np.random.default_rng().integers(MAX_SEED))
    noise = Corruption(
        views=views or (),
        strength=strength,
        fraction=fraction,
        absolute=absolute,
        seed=random_state,
        rows="all" if rows is None else "test",
    )
    return corrupt(data, [noise], test_rows=rows)
