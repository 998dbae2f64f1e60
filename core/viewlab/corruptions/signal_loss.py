"""Corruptions that remove or attenuate the signal in a view, which lowers its variance."""

import numpy as np

from viewlab.corruptions.row_corruption import RowCorruption, Target
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError
from viewlab.settings import define_setting


class Zeros(RowCorruption):
    """Every feature is set to 0, as by a sensor failure."""

    kind = "zeros"
    version = 1
    title = "Zeros"

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return np.array(0)

    def format_title_prefix(self) -> str:
        return "zeros in"


class Mean(RowCorruption):
    """Every feature is set to its mean in the clean data, as by mean imputation."""

    kind = "mean"
    version = 1
    title = "Filled with the mean"

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return target.clean_mean

    def format_title_prefix(self) -> str:
        return "the mean in"


class Gain(RowCorruption):
    """gain · x, as with a weak signal or a low sequencing depth."""

    kind = "gain"
    version = 1
    title = "Weak signal"

    gain: float = define_setting(
        0.3,
        "The factor that multiplies every value.",
        0,
        1000,
        label="Gain",
        slider_range=(2, 0.05),
    )

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        with np.errstate(over="ignore"):  # `convert_to_view` reports an overflow with the view name
            return self.gain * target.view[target.rows]

    @property
    def is_noop(self) -> bool:
        return self.fraction == 0 or self.gain == 1

    def format_title_prefix(self) -> str:
        return f"gain {self.gain:g} on"


class Blur(RowCorruption):
    """An image is smoothed with a Gaussian filter, as by defocus."""

    kind = "blur"
    version = 1
    title = "Blur"

    radius: float = define_setting(
        1.5,
        "The standard deviation of the Gaussian filter, in pixels.",
        0,
        100,
        label="Radius",
        slider_range=(5, 0.1),
    )

    @classmethod
    def get_supported_views(cls, data: Dataset) -> list[str]:
        return list(data.image_shapes)

    def validate_data(self, data: Dataset) -> None:
        image_views = self.get_supported_views(data)
        if not image_views:
            raise DataError(f"kind='blur' requires an image view, but {data.name} has none.")
        if unsupported_views := [view for view in self.views if view not in image_views]:
            raise DataError(
                f"kind='blur' requires an image view, but {unsupported_views[0]!r} is not one. "
                f"Choose from: {', '.join(image_views)}."
            )

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        from scipy.ndimage import gaussian_filter

        values = target.view[target.rows]
        images = values.reshape(len(values), *target.data.image_shapes[target.name])
        return gaussian_filter(images, self.radius, axes=(1, 2)).reshape(values.shape)

    @property
    def is_noop(self) -> bool:
        return self.fraction == 0 or self.radius == 0

    def format_title_prefix(self) -> str:
        return f"blur {self.radius:g} on"


class Occlusion(RowCorruption):
    """Consecutive features, or a block of an image, are set to 0 at a random position."""

    kind = "occlusion"
    version = 1
    title = "Occlusion"

    cover: float = define_setting(
        0.5,
        "The fraction of the features that is occluded.",
        0,
        1,
        label="Cover",
        slider_range=(1, 0.05),
    )

    def corrupt_rows(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        values = target.view[target.rows]
        row_count = len(values)
        shape = target.data.image_shapes.get(target.name, values.shape[1:])
        relative_starts = rng.random((row_count, len(shape))).T  # (n_axes, row_count)
        # The block is the outer product of one interval on each axis.
        block_mask = np.ones((row_count, 1), bool)
        for axis_length, relative_start in zip(shape, relative_starts, strict=True):
            block_length = max(1, round(axis_length * self.cover ** (1 / len(shape))))
            starts = (relative_start * (axis_length - block_length + 1)).astype(int)
            offsets = np.arange(axis_length) - starts[:, None]
            interval_mask = (offsets >= 0) & (offsets < block_length)
            block_mask = (block_mask[:, :, None] & interval_mask[:, None]).reshape(row_count, -1)
        return np.where(block_mask, 0, values)

    @property
    def is_noop(self) -> bool:
        return self.fraction == 0 or self.cover == 0

    def format_title_prefix(self) -> str:
        return f"{100 * self.cover:g}% occluded:"
