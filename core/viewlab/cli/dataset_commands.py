"""The commands that examine a dataset: `inspect`, `audit` and `markers`.

`audit` and `markers` import their analyses when they run, so that `inspect` starts quickly.
"""

from argparse import Namespace

from viewlab.cli.arguments import (
    build_corruptions,
    check_writable,
    load_dataset,
    parse_preprocessing,
)
from viewlab.cli.parser import ExitCode
from viewlab.corruptions import corrupt
from viewlab.datasets import dataset_summary
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset_import import save_dataset
from viewlab.storage.io import write_output
from viewlab.text import encode_csv

MAX_PRINTED_PAIRS = 5
MAX_PRINTED_SAMPLES = 20
MAX_PRINTED_MARKERS = 30
MAX_PRINTED_MARKERS_PER_CLASS = 10


def run_inspect(arguments: Namespace) -> ExitCode:
    """Print a dataset's views and the reader's notes. With `--import`, also store it."""
    data = load_dataset(arguments)
    print(f"{data.name}: {dataset_summary.format_headline(data)}\n")
    print(dataset_summary.build_view_table(data).to_string(index=False), end="\n\n")
    if arguments.data == [data.name] and (entry := CATALOGUE.get(data.name)):
        print(f"{entry.description}\nCredit: {entry.credit}. Licence: {entry.licence}.")
    else:
        print(*(f"- {note}" for note in data.notes), sep="\n")
    for name, view in data.views.items():
        if dataset_summary.is_count_data(view):
            print(
                f"- {name} looks like counts: consider --log1p, and --keep for its most "
                "variable features."
            )
    if arguments.name:
        stored = save_dataset(data, arguments.name)
        aliases = f", and also known as {', '.join(stored.aliases)}" if stored.aliases else ""
        print(f"\nImported as {stored.name}{aliases}")
    return ExitCode.SUCCESS


def run_audit(arguments: Namespace) -> ExitCode:
    """Audit a dataset, after any corruptions, and print the flagged samples and duplicates."""
    from viewlab.audit.api import audit
    from viewlab.reporting.summaries import format_detection_counts

    check_writable(arguments.out, arguments.duplicates)
    clean_data, reference = load_dataset(arguments), None
    if arguments.reference:  # it is read with the options of the data
        reference = load_dataset(Namespace(**vars(arguments) | {"data": arguments.reference}))
    preprocessing = parse_preprocessing(arguments)
    data = corrupt(clean_data, build_corruptions(arguments, clean_data))
    result = audit(
        data,
        reference=reference,
        rate=arguments.rate,
        seed=arguments.seed,
        device=arguments.device,
        log1p=preprocessing["log1p"],
        most_variable=preprocessing["most_variable"],
    )
    table, duplicates = result.table(), result.duplicates()
    if arguments.duplicates:
        write_output(arguments.duplicates, encode_csv(duplicates))
    if arguments.out:
        write_output(arguments.out, encode_csv(table))
    print(result.summary())
    corrupted_mask = data.corrupted[data.presence_mask]
    if corrupted_mask.any():
        flagged_mask = result.flagged[data.presence_mask]
        print(format_detection_counts(flagged_mask, corrupted_mask, "corrupted views"))
    flagged_rows = table[table["flagged"]].drop(columns="flagged")
    if len(flagged_rows):
        printed_rows = flagged_rows.head(MAX_PRINTED_SAMPLES).dropna(axis=1, how="all").fillna("")
        print(f"\n{printed_rows.to_string(index=False, float_format='{:.1e}'.format)}")
        _print_omitted_count(len(flagged_rows) - len(printed_rows))
    if len(duplicates):
        printed_pairs = duplicates.head(MAX_PRINTED_PAIRS)
        print(f"\nNear duplicates:\n{printed_pairs.to_string(index=False)}")
        if omitted_count := len(duplicates) - len(printed_pairs):
            print(f"And {omitted_count:,} more, which --duplicates writes.")
    return ExitCode.SUCCESS


def run_markers(arguments: Namespace) -> ExitCode:
    """Print the features that distinguish each class of a dataset."""
    from viewlab.analysis.markers import find_markers
    from viewlab.runs.spec import DISABLED_KEYWORD
    from viewlab.runs.split_policy import parse_column_option

    check_writable(arguments.out)
    data = load_dataset(arguments)
    covariates = False if arguments.covariates == [DISABLED_KEYWORD] else arguments.covariates
    groups = parse_column_option(arguments.groups)
    result = find_markers(data, groups, covariates, arguments.seed)
    table = result.table
    if arguments.out:
        write_output(arguments.out, encode_csv(table))
    print(result.format_summary())
    selected_rows = table[table["selected"]].drop(columns="selected")
    if len(selected_rows):
        class_count = selected_rows["class"].nunique()
        per_class = min(MAX_PRINTED_MARKERS_PER_CLASS, max(1, MAX_PRINTED_MARKERS // class_count))
        printed_rows = selected_rows.groupby("class").head(per_class).head(MAX_PRINTED_MARKERS)
        print(f"\n{printed_rows.to_string(index=False, float_format='{:.2f}'.format)}")
        _print_omitted_count(len(selected_rows) - len(printed_rows))
    return ExitCode.SUCCESS


def _print_omitted_count(row_count: int) -> None:
    if row_count:
        print(f"And {row_count:,} more; --out FILE.csv writes them all.")
