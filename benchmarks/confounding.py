"""Markers and scores on confounded data, without and with a real effect."""

from collections.abc import Callable, Iterator

import numpy as np

import viewlab as vl
from benchmarks import confounded_data
from benchmarks.common import SEEDS, format_mean_percent, print_table, use_temporary_home

NULL_SEEDS = range(100)
# Each generator, and the size of its real effect.
CASES: dict[str, tuple[Callable[..., vl.Dataset], float]] = {
    "one class sequenced 1.5 times as deep": (confounded_data.make_counts, 0.7),
    "a batch that equals the label in 95% of rows": (confounded_data.make_batches, 2),
    "autoregressive noise, labels in runs of 50": (confounded_data.make_time_series, 2),
    "overlapping windows, labels in runs of 50": (confounded_data.make_windows, 1),
    "four jittered copies of each row": (confounded_data.make_near_duplicates, 1),
}


def count_markers(data: vl.Dataset) -> tuple[int, int]:
    """Return the numbers of selected features that are planted, and that are not."""
    selected = vl.markers(data).query("selected").drop_duplicates(["view", "feature"])
    planted_names = [f"feature {index + 1}" for index in range(confounded_data.MARKER_COUNT)]
    is_planted = (selected["view"] == next(iter(data.views))) & selected["feature"].isin(
        planted_names
    )
    return int(is_planted.sum()), int((~is_planted).sum())


def report_confounding() -> None:
    """Print the markers and PDMF's accuracy for each of `CASES`."""

    def iterate_rows() -> Iterator[list[str]]:
        for title, (make_dataset, effect) in CASES.items():
            null_count = sum(any(count_markers(make_dataset(seed))) for seed in NULL_SEEDS)
            counts = np.mean([count_markers(make_dataset(seed, effect)) for seed in range(10)], 0)
            accuracies = [
                format_mean_percent(
                    vl.train(make_dataset(seed, size), "pdmf").result().metrics["accuracy"]
                    for seed in SEEDS
                )
                for size in (0, effect)
            ]
            yield [title, str(null_count), "; ".join(f"{n:.1f}" for n in counts), *accuracies]

    columns = ["data", "null datasets with a marker, of 100", "true; false markers"]
    with use_temporary_home():
        print_table("Confounded data", [*columns, "PDMF, null", "PDMF, effect"], iterate_rows())
