"""Three views of greyscale images: intensity, local binary patterns (LBP) and Gabor responses."""

from collections.abc import Sequence

import numpy as np

from viewlab.datasets.views import Views
from viewlab.errors import DataError

GRAYSCALE_VIEWS = ("intensity", "lbp", "gabor")
LBP_CODE_COUNT, LBP_GRID_SIZE = 59, 4
GABOR_FREQUENCIES, GABOR_ANGLE_COUNT, GABOR_GRID_SIZE = (0.35, 0.25, 0.125), 6, 6
GABOR_BATCH_SIZE = 128
MAX_TEXTURE_FEATURES = (  # the widths of the LBP and Gabor views together
    LBP_CODE_COUNT * LBP_GRID_SIZE**2
    + len(GABOR_FREQUENCIES) * GABOR_ANGLE_COUNT * GABOR_GRID_SIZE**2
)


def compute_image_views(images: np.ndarray, names: Sequence[str] = GRAYSCALE_VIEWS) -> Views:
    """Extract feature views from greyscale images.

    Parameters
    ----------
    images : ndarray of shape (n_samples, height, width)
        Finite pixel values.
    names : sequence of str, default=GRAYSCALE_VIEWS
        The views to compute. "intensity" is the unchanged pixels in row-major order.

    Returns
    -------
    Views
    """
    images = np.asarray(images, np.float32)
    if images.ndim != 3 or 0 in images.shape or not np.isfinite(images).all():
        raise DataError(
            "images must be finite and have shape (n_samples, height, width); "
            f"its shape is {images.shape}."
        )
    extractors = {
        "intensity": _flatten_images,
        "lbp": _compute_lbp_histograms,
        "gabor": _compute_gabor_responses,
    }
    return Views.from_tables({name: extractors[name](images) for name in names})


def _flatten_images(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1)


def _assign_blocks(pixel_count: int, grid_size: int) -> np.ndarray:
    """Return the block index of each pixel along one axis, for at most `grid_size` blocks."""
    return np.arange(pixel_count) * min(grid_size, pixel_count) // pixel_count


def _compute_lbp_histograms(images: np.ndarray) -> np.ndarray:
    """Return a histogram of the uniform patterns of 8 neighbours for each block of a grid."""
    from skimage.feature import local_binary_pattern

    row_blocks, column_blocks = (_assign_blocks(size, LBP_GRID_SIZE) for size in images.shape[1:])
    pixel_blocks = (row_blocks[:, None] * (column_blocks[-1] + 1) + column_blocks).ravel()
    block_areas = np.repeat(np.bincount(pixel_blocks), LBP_CODE_COUNT)  # one for each bin
    histograms = np.empty((len(images), len(block_areas)), np.float32)
    for histogram, image in zip(histograms, images, strict=True):
        # Quantisation stops rounding errors in uniform areas from creating patterns.
        levels = np.rint((image - image.min()) / (np.ptp(image) or 1) * 255).astype(np.uint8)
        codes = local_binary_pattern(levels, 8, 1, "nri_uniform").astype(int).ravel()
        bins = pixel_blocks * LBP_CODE_COUNT + codes
        histogram[:] = np.bincount(bins, minlength=len(block_areas)) / block_areas
    return histograms


def _compute_gabor_responses(images: np.ndarray) -> np.ndarray:
    """Return the mean magnitude of each filter's response in each block of a grid.

    Convolution by FFT is many times faster than `skimage.filters.gabor` on each image.
    """
    from scipy import fft
    from skimage.filters import gabor_kernel

    angles = np.arange(GABOR_ANGLE_COUNT) * np.pi / GABOR_ANGLE_COUNT
    kernels = [
        gabor_kernel(frequency, angle, n_stds=2)
        for frequency in GABOR_FREQUENCIES
        for angle in angles
    ]
    image_count, height, width = images.shape
    padding = max(max(kernel.shape) for kernel in kernels) // 2
    fft_shape = [fft.next_fast_len(size + 2 * padding) for size in (height, width)]
    kernel_spectra = [fft.fft2(kernel, fft_shape).astype(np.complex64) for kernel in kernels]
    row_pooling, column_pooling = _build_pooling_matrix(height), _build_pooling_matrix(width)
    features = np.empty(
        (image_count, len(kernels), len(row_pooling), len(column_pooling)), np.float32
    )
    for start in range(0, image_count, GABOR_BATCH_SIZE):
        batch = slice(start, start + GABOR_BATCH_SIZE)
        padded = np.pad(
            images[batch], [(0, 0), (padding, padding), (padding, padding)], "symmetric"
        )
        image_spectra = fft.fft2(padded, fft_shape)
        for index, kernel in enumerate(kernels):
            responses = fft.ifft2(image_spectra * kernel_spectra[index], overwrite_x=True)
            top, left = (padding + size // 2 for size in kernel.shape)
            magnitudes = abs(responses[:, top : top + height, left : left + width])
            features[batch, index] = row_pooling @ magnitudes @ column_pooling.T
    return features.reshape(image_count, -1)


def _build_pooling_matrix(pixel_count: int) -> np.ndarray:
    """Return the (block_count, pixel_count) matrix that averages each block along one axis."""
    blocks = _assign_blocks(pixel_count, GABOR_GRID_SIZE)
    membership = np.arange(blocks[-1] + 1)[:, None] == blocks
    return (membership / membership.sum(axis=1, keepdims=True)).astype(np.float32)
