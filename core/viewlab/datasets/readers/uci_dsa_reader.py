"""The reader for UCI's Daily and Sports Activities dataset.

Each file `aNN/pN/sNN.txt` is one segment of one person's activity. It has 125 frames of 45
columns: nine channels for each of five sensors, which become the views.
"""

from pathlib import Path

import numpy as np

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions
from viewlab.datasets.readers.source_files import SourceFiles, translate_parse_errors
from viewlab.datasets.views import Views
from viewlab.errors import DataError

SENSORS = ("torso", "right-arm", "left-arm", "right-leg", "left-leg")
FRAME_COUNT, CHANNELS_PER_SENSOR = 125, 9


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the values that each option accepts for `files`."""
    return OptionChoices("activities", views=list(SENSORS))


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read each segment as a sample, with its activity as the label and its person as `subject`."""
    paths = sorted(files.paths, key=lambda path: path.parts[-3:])
    segments = np.stack([_read_segment(path) for path in paths])  # (n_samples, 125, 45)
    sensor_blocks = np.split(segments, len(SENSORS), axis=2)
    matrices = [block.reshape(len(paths), -1) for block in sensor_blocks]
    # The columns are the activity, the person and the segment.
    path_parts = np.array([[*path.parts[-3:-1], path.stem] for path in paths], object)
    data = Dataset(
        Views(zip(SENSORS, matrices, strict=True)),
        labels=None if options.labels is False else path_parts[:, 0],
        sample_ids=np.array(["-".join(parts) for parts in path_parts], object),
        annotations={"subject": path_parts[:, 1]},
        notes=("These are recordings of daily and sports activities: each sensor is a view.",),
    )
    return data.with_views(list(options.views)) if options.views else data


def _read_segment(path: Path) -> np.ndarray:
    with translate_parse_errors(path, "a table of numbers"):
        values = np.loadtxt(path, np.float32, delimiter=",", ndmin=2)
    column_count = CHANNELS_PER_SENSOR * len(SENSORS)
    if values.shape != (FRAME_COUNT, column_count):
        raise DataError(
            f"{'/'.join(path.parts[-3:])} has {len(values)} rows of {values.shape[1]} numbers; "
            f"expected {FRAME_COUNT} rows of {column_count}."
        )
    return values
