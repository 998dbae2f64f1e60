"""Estimates of training time, from finished runs of the same model and data where they exist."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from viewlab.errors import RunError
from viewlab.runs.run import list_runs
from viewlab.runs.spec import RunSpec

# Training time is taken to be proportional to the settings whose names have these suffixes.
COST_SETTING_SUFFIXES = ("epochs", "hidden", "depth", "n_estimators")
AUTOMATIC_EPOCHS = 30  # a typical value for a setting of 0, which lets the model choose
FIXED_COST_FRACTION = 0.2  # scaling and scoring, which do not depend on those settings
OVERHEAD_SECONDS = 0.3
MAX_REFERENCE_RUNS = 300


def estimate_run_seconds(
    specs: Sequence[RunSpec], dataset_sizes: Mapping[str, int]
) -> Iterator[float]:
    """Yield the estimated duration of each run of `specs`.

    The estimate scales the duration of the comparable finished run with the nearest relative cost.
    Without one, it uses the model's declared rate and `dataset_sizes`, which holds the number of
    samples times the number of views, by fingerprint.
    """
    measurements: dict[tuple[str, ...], dict[float, float]] = {}  # seconds, by relative cost
    for run in list_runs()[:MAX_REFERENCE_RUNS]:
        with contextlib.suppress(RunError):
            seconds = run.read_summary()["seconds"]
            seconds_by_cost = measurements.setdefault(_get_comparison_key(run.spec), {})
            seconds_by_cost[_compute_relative_cost(run.spec)] = seconds
    for spec in specs:
        rate = spec.model_spec.seconds_per_sample_view[spec.preset]
        default_seconds = OVERHEAD_SECONDS + rate * dataset_sizes[spec.fingerprint]
        seconds_by_cost = measurements.get(_get_comparison_key(spec), {1.0: default_seconds})
        cost = _compute_relative_cost(spec)
        nearest_cost = min(seconds_by_cost, key=lambda other: abs(math.log(other / cost)))
        yield seconds_by_cost[nearest_cost] * cost / nearest_cost


def _get_comparison_key(spec: RunSpec) -> tuple[str, ...]:
    return spec.fingerprint, spec.model, spec.preset


def _compute_relative_cost(spec: RunSpec) -> float:
    """Return the cost of a run, relative to a run with the preset's default settings."""
    defaults = spec.model_spec.get_defaults(spec.preset)
    settings = defaults | dict(spec.settings)
    ratio = 1.0
    for suffix in COST_SETTING_SUFFIXES:
        names = [name for name in defaults if name.endswith(suffix)]
        values = [settings[name] for name in names]
        default_values = [defaults[name] for name in names]
        if all(isinstance(value, int) for value in (*values, *default_values)):
            default_total = sum(default_values) or AUTOMATIC_EPOCHS
            ratio *= (sum(values) or default_total) / default_total
    return FIXED_COST_FRACTION + (1 - FIXED_COST_FRACTION) * max(0, ratio)
