"""The commands that create or use one run: `train` and `predict`.

Each imports its implementation when it runs, so that neither loads the other's dependencies.
"""

import json
import sys
from argparse import Namespace
from typing import Any

from viewlab.analysis.metrics import METRICS
from viewlab.cli.arguments import (
    build_corruptions,
    check_writable,
    load_dataset,
    parse_assignments,
    parse_preprocessing,
)
from viewlab.cli.parser import ExitCode
from viewlab.models.protocols import list_result_pages
from viewlab.models.registry import find_model
from viewlab.reporting.run_text import format_cluster_summary
from viewlab.runs.run import Run
from viewlab.storage.io import write_output
from viewlab.text import encode_csv

MAX_PRINTED_SAMPLES = 20


def run_train(arguments: Namespace) -> ExitCode:
    """Train one run in this process, and print its scores."""
    from tqdm import tqdm

    from viewlab.execution.api import train
    from viewlab.models.custom.registration import register_model

    model_spec = find_model(register_model(arguments.model).name)
    data = load_dataset(arguments, select_views=False)
    settings = {
        name: model_spec.get_option(name).parse(name, text)
        for name, text in parse_assignments(arguments.set, "--set").items()
    }
    corruptions = build_corruptions(arguments, data)
    with tqdm(total=100, disable=None, leave=False, bar_format="{desc} {bar:30} {n:.0f}%") as bar:

        def update_bar(progress: dict[str, Any]) -> None:
            bar.n = 100 * progress["fraction"]
            bar.set_description_str(progress["stage"])

        run = train(
            data,
            arguments.model,
            preset=arguments.preset or "default",
            settings=model_spec.get_ground_truth_settings(data.true_relations) | settings,
            corruptions=corruptions,
            split=arguments.split,
            groups=arguments.groups,
            seed=arguments.seed,
            n_clusters=arguments.clusters,
            device=arguments.device,
            progress=update_bar,
            **parse_preprocessing(arguments),
        )
    if arguments.json:
        result = run.result()
        summary = {key: value for key, value in result.summary.items() if key != "sampling_errors"}
        details = {"confounding": result.confounding, "spec": run.spec.to_record()}
        print(json.dumps({"run": run.id, **summary, **details}))
    else:
        _print_run(run)
    return ExitCode.SUCCESS


def run_predict(arguments: Namespace) -> ExitCode:
    """Apply a stored run's model to new samples, and print the first predictions."""
    from viewlab.runs.batch_prediction import predict_batch

    check_writable(arguments.out)
    run = Run.open(arguments.run)
    # Prediction needs no labels, so the reader must not fail on an ambiguous label column.
    arguments.labels = arguments.labels or "none"
    prediction = predict_batch(run, load_dataset(arguments), arguments.device)
    for message in filter(None, [prediction.warning, *prediction.notes]):
        print(message, file=sys.stderr, flush=True)
    if arguments.out:
        write_output(arguments.out, encode_csv(prediction.table()))
    printed_rows = prediction.samples.head(MAX_PRINTED_SAMPLES).dropna(axis=1, how="all")
    print(printed_rows.to_string(index=False, na_rep="", float_format="{:.2g}".format))
    if omitted_count := len(prediction.samples) - len(printed_rows):
        print(f"And {omitted_count:,} more; --out FILE.csv writes them all, with their embedding.")
    return ExitCode.SUCCESS


def _print_run(run: Run) -> None:
    """Print a finished run's settings, scaling, split and scores, and the URL of its page."""
    spec, summary, result = run.spec, run.load_summary(), run.result()
    print(f"{spec}\nTrained on {summary['device']} in {summary['fit_seconds']:.1f} s")
    if spec.settings:
        print("Settings:", ", ".join(f"{name}={value}" for name, value in spec.settings.items()))
    for scaling in dict.fromkeys(result.scaling.values()):
        views = ", ".join(view for view in result.views if result.scaling[view] == scaling)
        print(f"Scaling of {views}: {scaling}")
    if any(METRICS[name].is_held_out for name in result.metrics):
        print(result.split)
    for name, value in result.metrics.items():
        metric = METRICS[name]
        line = f"  {metric.title:<22} {metric.format_value(value)}"
        interval = metric.format_interval(result.intervals.get(name))
        print(f"{line}  (95%: {interval})" if interval else line)
    for paragraph in filter(None, [result.caveats, format_cluster_summary(result)]):
        print(paragraph)
    page = list_result_pages(spec.outputs)[0]
    print(f"Run {run.id}. To see it, start `viewlab` and open /{page}?run={run.id}")
