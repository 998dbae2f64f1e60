"""The reader for a directory of images, with a subdirectory for each class."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from viewlab.datasets import limits
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.image_features import (
    GRAYSCALE_VIEWS,
    MAX_TEXTURE_FEATURES,
    compute_image_views,
)
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions, resolve_name
from viewlab.datasets.readers.source_files import SourceFiles, translate_parse_errors
from viewlab.datasets.views import Views
from viewlab.errors import DataError

COLOR_VIEW = "colour"
ALL_VIEWS = (*GRAYSCALE_VIEWS, COLOR_VIEW)
LABEL_SOURCE = "folder"  # the only value of the `labels` option
MAX_IMAGE_SIDE = 64  # larger images are downscaled
CHROMA_GRID = (8, 8)
MAX_GRAY_CHROMA = 0.02  # the chroma, out of 0.5, that lossy compression can add to a grey image


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the values that each option accepts for `files`."""
    return OptionChoices("images", views=list(ALL_VIEWS), labels=[LABEL_SOURCE])


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read each image as a sample, whose label is the name of its directory."""
    paths = files.paths
    if len(paths) < 2:
        raise DataError(
            "One image is one sample. Pass a directory or a zip archive of images, with a "
            "subdirectory for each class."
        )
    view_names = [resolve_name(name, ALL_VIEWS, "view") for name in options.views or ALL_VIEWS]
    if options.labels:
        resolve_name(options.labels, [LABEL_SOURCE], "source of labels")
    max_feature_count = MAX_IMAGE_SIDE**2 + MAX_TEXTURE_FEATURES
    limits.check_cell_count(len(paths) * max_feature_count, files.display_name)

    size_counts = Counter(map(_read_image_size, paths))
    [(modal_size, _)] = size_counts.most_common(1)
    scale = min(1, MAX_IMAGE_SIDE / max(modal_size))
    width, height = (max(1, round(side * scale)) for side in modal_size)
    decoded_images = (_read_image(path, (width, height)) for path in paths)
    intensities, chromas = map(np.stack, zip(*decoded_images, strict=True))
    if not options.views and np.abs(chromas).max() < MAX_GRAY_CHROMA:
        view_names.remove(COLOR_VIEW)
    gray_views = compute_image_views(intensities, [v for v in view_names if v != COLOR_VIEW])
    views = {name: chromas if name == COLOR_VIEW else gray_views[name] for name in view_names}

    root = Path(os.path.commonpath([path.parent for path in paths]))
    directory_names = [None if path.parent == root else path.parent.name for path in paths]
    has_labels = any(directory_names) and options.labels is not False
    size_text = f"{modal_size[0]}×{modal_size[1]} pixels"
    if len(size_counts) > 1:
        size_text = f"{len(size_counts)} sizes"
    notes = [f"{len(paths):,} images of {size_text} were read at {width}×{height}."]
    if has_labels:
        notes.append("The labels are the names of the images' directories.")
    return Dataset(
        Views.from_tables(views),
        np.array(directory_names, object) if has_labels else None,
        sample_ids=np.array([path.relative_to(root).as_posix() for path in paths], object),
        image_shapes={"intensity": (height, width)} if "intensity" in view_names else {},
        notes=tuple(notes),
    )


def _read_image_size(path: Path) -> tuple[int, int]:
    from PIL import Image

    with translate_parse_errors(path, "an image"), Image.open(path) as image:
        return image.size


def _read_image(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Decode an image in its EXIF orientation.

    Return its intensity in [0, 1] at `size` (width, height), and its flattened Cb and Cr channels
    on `CHROMA_GRID`, centred on 0.
    """
    from PIL import Image, ImageOps

    with translate_parse_errors(path, "an image"), Image.open(path) as image:
        image.draft(None, (2 * max(size), 2 * max(size)))  # a JPEG then decodes at a smaller scale
        white_level = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
        oriented = ImageOps.exif_transpose(image)
        gray = (oriented.convert("L") if white_level == 255 else oriented).convert("F")
        chroma = np.full((*CHROMA_GRID, 2), 128)
        if Image.getmodebase(oriented.mode) != "L":
            thumbnail = oriented.convert("RGB").resize(CHROMA_GRID, Image.Resampling.BOX)
            chroma = np.asarray(thumbnail.convert("YCbCr"), int)[..., 1:]
        intensity = np.asarray(gray.resize(size, Image.Resampling.BILINEAR)) / white_level
        return intensity, (chroma.ravel() - 128) / 255
