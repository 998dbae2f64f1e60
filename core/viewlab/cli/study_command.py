"""`viewlab study`: runs a study on local workers or on a Dask cluster, and prints its scores."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from viewlab.cli.arguments import (
    CORRUPTION_OPTIONS,
    apply_corruption_options,
    check_writable,
    load_dataset,
    parse_assignments,
    parse_corruptions,
    parse_preprocessing,
)
from viewlab.cli.parser import ExitCode, format_flag
from viewlab.corruptions import KINDS, get_kind_setting
from viewlab.errors import SettingError
from viewlab.execution.process_pool import LocalExecutor
from viewlab.models.custom.registration import register_model
from viewlab.reporting.study_export import (
    FIGURE_FORMATS,
    TABLE_FORMATS,
    export_study,
    get_file_format,
)
from viewlab.runs.dataset_registration import discard_imports_on_refusal, ensure_registered
from viewlab.storage.io import write_output
from viewlab.studies import aggregation, paired_tests
from viewlab.studies.api import execute_plan, register_study_models
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.definition import NO_CORRUPTION, Study, load_presets
from viewlab.studies.planning import StudyPlan, plan_study
from viewlab.studies.study_store import StoredStudy
from viewlab.studies.sweep import check_corruption_settings, get_corruption_axes, resolve_study
from viewlab.text import format_count, format_duration

# A study file defines its data and corruptions, so these options cannot be combined with one.
DATASET_ONLY_OPTIONS = (
    "noise",
    "corrupt",
    "noise_view",
    "fraction",
    "views",
    "labels",
    "log1p",
    "keep",
    "split",
    "groups",
    *CORRUPTION_OPTIONS,
)


def run_study(arguments: Namespace) -> ExitCode:
    """Plan and run the study that the command describes. Without a dataset, list the presets."""
    if not arguments.data:
        print("Name a dataset, a study file, or one of these experiments:")
        for name, preset in load_presets().items():
            print(f"  {name:<19} {preset.title}")
        return ExitCode.SUCCESS
    check_writable(arguments.out, arguments.figure, arguments.save)
    for path, formats in ((arguments.out, TABLE_FORMATS), (arguments.figure, FIGURE_FORMATS)):
        if path:
            get_file_format(path, formats)  # rejects an unsupported suffix before any training
    with discard_imports_on_refusal():
        study = _build_study(arguments)
        check_corruption_settings(study)
        plan = plan_study(study, download=True, device=arguments.device)
    _print_plan(plan, LocalExecutor(arguments.workers).size)
    if arguments.save:
        write_output(arguments.save, plan.study.to_toml().encode())
    if arguments.dry_run:
        return ExitCode.SUCCESS
    stored = execute_plan(
        plan, arguments.workers, arguments.scheduler, sys.stderr.isatty(), _print_to_stderr
    )
    return _report_results(stored, arguments)


def _build_study(arguments: Namespace) -> Study:
    """Return the study that the command describes. Flags override a study file or a preset."""
    for name in arguments.models or ():
        register_model(name)
    overrides = {
        name: value
        for name in ("models", "preset", "seeds", "metric")
        if (value := getattr(arguments, name)) is not None
    }
    settings = parse_assignments(arguments.set, "--set")
    sweep = {"strength": arguments.strengths} if arguments.strengths else {}
    for axis, values in parse_assignments(arguments.sweep, "--sweep").items():
        sweep[axis] = values.split(",")

    source = arguments.data[0] if len(arguments.data) == 1 else ""
    presets = load_presets()
    if source not in presets and not source.lower().endswith(".toml"):
        return _build_dataset_study(arguments, sweep, settings=settings, **overrides)
    for name in DATASET_ONLY_OPTIONS:
        if getattr(arguments, name) not in (None, [], False):
            raise SettingError(f"{format_flag(name)} cannot change a study file. Edit the file.")
    base = presets.get(source) or _read_study_file(source)
    study = base.replace(settings=base.settings | settings, sweep=base.sweep | sweep, **overrides)
    register_study_models(study)
    return study


def _read_study_file(path: str) -> Study:
    if not Path(path).is_file():
        raise SettingError(f"There is no study file {path}.")
    return Study.from_toml(Path(path).read_bytes(), Path(path).name)


def _build_dataset_study(arguments: Namespace, sweep: dict[str, Any], **keys: Any) -> Study:
    """Return the study of the one dataset that the command names. `keys` are fields of `Study`."""
    data = ensure_registered(load_dataset(arguments, select_views=False))
    kind_axis = get_corruption_axes()["kind"]
    swept_kinds = [kind_axis.coerce("kind", kind) for kind in sweep.get("kind", [])]
    swept_kinds = [kind for kind in swept_kinds if kind != NO_CORRUPTION]
    # The flags must name the view to corrupt, unless it is swept or the kinds take no view.
    needs_view = "view" not in sweep and any(
        "views" in KINDS[kind].get_field_names()
        for kind in swept_kinds or [get_kind_setting().default]
    )
    records = parse_corruptions(arguments, data)
    if arguments.noise_view or not (records or needs_view):
        fraction = {} if arguments.fraction is None else {"fraction": arguments.fraction}
        records.insert(0, {"views": arguments.noise_view or [], **fraction})
    elif arguments.fraction is not None:
        raise SettingError(
            "--fraction has no effect without --noise-view. Name the view to corrupt with that "
            "flag, or put the fraction in --noise or --corrupt."
        )

    dataset_fields = parse_preprocessing(arguments)
    dataset_fields |= {"split": arguments.split or "", "groups": arguments.groups or ""}
    study = resolve_study(
        Study.from_dataset(data, dataset_fields, corruptions=records, sweep=sweep, **keys)
    )
    if not records and study.sweep.keys() & get_corruption_axes().keys():
        raise SettingError(f"Name the view to corrupt with --noise-view: {', '.join(data.views)}.")
    return study.replace(corruptions=apply_corruption_options(arguments, records, swept_kinds))


def _print_plan(plan: StudyPlan, worker_count: int) -> None:
    """Print what was skipped, the number of runs, and the estimated time of those that remain."""
    for reason in plan.skipped:
        _print_to_stderr(f"Left out: {reason}")
    remaining_count = len(plan.list_remaining_specs())
    message = f"{format_count(len(plan.specs), 'run')}, {remaining_count:,} to train"
    if remaining_count:
        message += f", about {format_duration(plan.estimate_seconds(worker_count))} on this machine"
    _print_to_stderr(message)


def _report_results(stored: StoredStudy, arguments: Namespace) -> ExitCode:
    """Print the study's failures and scores, and write the requested table and figure."""
    table, failures = stored.load_scores(), stored.problems()
    for message, run_count in failures.items():
        _print_to_stderr(f"{format_count(run_count, 'run')} failed: {message}")
    _print_to_stderr(f"To see it, start `viewlab` and open /studies?study={stored.id}")
    if len(table):
        _print_scores(stored.study, table, stored.select_metric(table, arguments.metric or ""))
    elif failures:
        return ExitCode.FAILURE
    else:
        _print_to_stderr(aggregation.NO_SCORES_MESSAGE)
    for path in filter(None, (arguments.out, arguments.figure)):
        export_study(stored, path)
    return ExitCode.FAILURE if failures else ExitCode.SUCCESS


def _print_scores(study: Study, table: pd.DataFrame, metric: str) -> None:
    if study.published or study.chart == "heatmap":
        comparison = build_comparison_table(study, table, metric)
        rows = comparison.to_frame().to_string(index=False)
        print(rows, comparison.caption, study.note, sep="\n\n")
        return
    print(aggregation.format_score_table(table, metric).to_string(index=False))
    if split_description := aggregation.describe_splits(table, metric):
        _print_to_stderr(split_description)
    differences = paired_tests.compute_paired_differences(table, metric)
    if len(differences):
        print(f"\n{paired_tests.format_difference_caption(differences, metric)}")
        print(paired_tests.format_difference_table(differences, metric).to_string(index=False))


def _print_to_stderr(message: str) -> None:
    """Print `message` without breaking an active progress bar."""
    tqdm.write(message, sys.stderr)
