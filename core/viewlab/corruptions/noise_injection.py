"""Corruptions that add noise: white, correlated, constant across samples, or as a new view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewlab.corruptions.base import Corruption
from viewlab.corruptions.row_corruption import RowCorruption, Target
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.limits import check_cell_count
from viewlab.datasets.views import Views
from viewlab.settings import define_setting

MAX_COVARIANCE_ROWS = 2000  # bounds the time: correlated noise has the covariance of a subsample


class AdditiveNoise(RowCorruption):
    """x + strength · ε, where a subclass samples the second term."""

    strength: float = define_setting(
        1.0,
        "The scale of the noise, in standard deviations of each feature.",
        0,
        1000,
        label="Noise strength",
        slider_range=(10, 0.1),
    )

    def sample_noise(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        """Return the noise to add to `target.rows`, already multiplied by `strength`."""
        raise NotImplementedError

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        with np.errstate(over="ignore"):  # `convert_to_view` reports an overflow with the view name
            noise = self.sample_noise(target, rng).astype(np.float32, copy=False)
            return target.view[target.rows] + noise

    @property
    def is_noop(self) -> bool:
        return self.fraction == 0 or self.strength == 0


class Noise(AdditiveNoise):
    """x + strength · s · ε, where s is each feature's standard deviation in the clean data."""

    kind = selection_key = "noise"
    version = 1
    title = "Gaussian noise"

    absolute: bool = define_setting(
        False,
        "Measure the strength in the units of the data, as the paper does.",
        label="Absolute strength",
        advanced=True,
    )

    def sample_noise(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(target.rows), target.view.shape[1]), dtype=np.float32)
        noise *= self.strength * (1 if self.absolute else target.clean_std)
        return noise

    def format_title_prefix(self) -> str:
        return f"{'absolute noise' if self.absolute else 'noise'} {self.strength:g} on"


class CorrelatedNoise(AdditiveNoise):
    """Gaussian noise with the view's covariance is added, so the noise resembles the data."""

    kind = "correlated-noise"
    version = 1
    title = "Correlated noise"

    def sample_noise(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        # A combination of centred rows with Gaussian coefficients has the covariance of those
        # rows, so the covariance matrix is never formed.
        present_rows = np.flatnonzero(~np.isnan(target.clean).all(axis=1))
        basis_rows = rng.permutation(present_rows)[:MAX_COVARIANCE_ROWS]
        basis = np.nan_to_num(target.clean[basis_rows] - target.clean_mean) / len(basis_rows) ** 0.5
        noise = np.empty((len(target.rows), basis.shape[1]), np.float32)
        for chunk in np.array_split(noise, len(noise) // MAX_COVARIANCE_ROWS + 1):
            chunk[:] = rng.standard_normal((len(chunk), len(basis)), np.float32) @ basis
        return self.strength * noise

    def format_title_prefix(self) -> str:
        return f"correlated noise {self.strength:g} on"


class Offset(AdditiveNoise):
    """One Gaussian noise vector is added to all corrupted samples, as in a batch effect."""

    kind = "offset"
    version = 1
    title = "Offset, as of another batch"

    def sample_noise(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return self.strength * target.clean_std * rng.standard_normal(target.view.shape[1])

    def format_title_prefix(self) -> str:
        return f"offset {self.strength:g} on"


class NoiseView(Corruption):
    """A view of standard normal noise is added to every sample."""

    kind = "noise-view"
    version = 1
    title = "Added view of pure noise"
    positional_settings = ("width",)

    width: int = define_setting(
        100, "The number of features in the added view of noise.", 1, 10_000, label="Features"
    )

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        cell_count = sum(view.size for view in data.views.values()) + data.n_samples * self.width
        check_cell_count(cell_count, f"{data.name} with a noise view of width={self.width}")
        (name,) = self.get_added_views(list(data.views))
        shape = (data.n_samples, self.width)
        noise = self.create_rng("values", name).standard_normal(shape, dtype=np.float32)
        relations = data.true_relations
        if relations is not None:
            relations = [*relations, np.zeros((self.width, relations[0].shape[1]), np.float32)]
        return replace(
            data,
            views=Views({**data.views, name: noise}),
            corrupted=np.column_stack([data.corrupted, np.ones(data.n_samples, bool)]),
            true_relations=relations,
        )

    def get_added_views(self, views: Sequence[str]) -> list[str]:
        name = "pure-noise"
        while name in views:
            name += "+"
        return [name]

    def __str__(self) -> str:
        return f"an added view of {self.width} noise features"
