"""The interface of the `viewlab` command: its subcommands, flags and exit codes."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from enum import IntEnum

from viewlab.models.protocols import PRESETS
from viewlab.models.registry import MODELS

MAX_POSITIVE_INT = 65535  # the highest port number
MODEL_HELP = f"{', '.join(MODELS)}, an installed model, or package.module:Class"
DATA_HELP = "files, a directory or the name of a dataset"


class ExitCode(IntEnum):
    """The exit codes of the command."""

    SUCCESS = 0
    FAILURE = 1
    INVALID_INPUT = 2
    CLUSTER_UNAVAILABLE = 3
    INTERRUPTED = 130


def build_parser() -> ArgumentParser:
    """Return the parser of the command and all its subcommands."""
    parser = ArgumentParser(
        prog="viewlab",
        description="See what a multi-view model does when its data is corrupted. "
        "Without a command, viewlab opens the app.",
        epilog="Exit codes: 0 success, 1 a run failed, 2 invalid input, "
        "3 the cluster is unavailable, 130 interrupted.",
    )
    _add_serve_arguments(parser)
    add_command = parser.add_subparsers(dest="command", metavar="COMMAND").add_parser
    _add_inspect_arguments(add_command("inspect", help="show how a dataset is read"))
    _add_audit_arguments(add_command("audit", help="find faulty views, swaps and wrong labels"))
    _add_markers_arguments(add_command("markers", help="find features that distinguish each class"))
    _add_train_arguments(add_command("train", help="train and score a model"))
    _add_predict_arguments(
        add_command("predict", help="classify, embed and audit new samples with a run's model")
    )
    _add_study_arguments(add_command("study", help="sweep over models, settings and seeds"))
    models = add_command("models", help="list the models, or one model's settings")
    models.add_argument("model", nargs="?", metavar="MODEL")
    add_command("corruptions", help="list the kinds of corruption and their settings")
    return parser


def format_flag(name: str) -> str:
    """Return the flag of the keyword `name`, such as `--id-column` for `id_column`."""
    return "--" + name.replace("_", "-")


def parse_name_list(text: str) -> list[str]:
    """Return the non-empty items of the comma-separated `text`."""
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_positive_int(text: str) -> int:
    """Return `text` as an integer from 1 to `MAX_POSITIVE_INT`."""
    if not text.isdecimal() or not 1 <= int(text) <= MAX_POSITIVE_INT:
        raise ArgumentTypeError(f"must be an integer from 1 to {MAX_POSITIVE_INT}, not {text!r}")
    return int(text)


def _add_serve_arguments(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--port", type=parse_positive_int, help="the app's port (default: 8501, or the next free)"
    )
    add_argument("--no-browser", action="store_true", help="do not open a browser")
    add_argument(
        "--workers",
        type=parse_positive_int,
        help="the number of training processes (default: one per GPU or core)",
    )
    add_argument(
        "--host", help="serve on this address, and print the visitors' and the host's links"
    )
    add_argument("--scheduler", metavar="ADDRESS", help="run studies on this Dask cluster")
    _add_list_option(parser, "--models", "MODULE:CLASS", "custom models that the app offers")


def _add_inspect_arguments(parser: ArgumentParser) -> None:
    _add_data_arguments(parser, "PATH")
    parser.add_argument(
        "--import", dest="name", metavar="NAME", help="also store the dataset under this name"
    )


def _add_audit_arguments(parser: ArgumentParser) -> None:
    _add_data_arguments(parser, "DATASET")
    _add_preprocessing_options(parser)
    _add_corruption_options(parser)
    _add_device_option(parser)
    add_argument = parser.add_argument
    add_argument(
        "--reference",
        nargs="+",
        metavar="DATASET",
        help="compare the samples with this dataset or these files, which are known to be sound",
    )
    add_argument("--out", metavar="FILE.csv", help="write one row per sample, most suspect first")
    add_argument("--duplicates", metavar="FILE.csv", help="write one row per pair of duplicates")
    add_argument(
        "--rate", type=float, default=0.05, help="the false discovery rate (default: 0.05)"
    )
    add_argument("--seed", type=int, default=0, help="the seed of the audit and any corruption")
    parser.set_defaults(rows=None)


def _add_markers_arguments(parser: ArgumentParser) -> None:
    _add_data_arguments(parser, "DATASET")
    _add_groups_option(parser)
    _add_list_option(
        parser, "--covariates", "A,B", "the columns to condition on, or 'none' (default: batches)"
    )
    add_argument = parser.add_argument
    add_argument("--out", metavar="FILE.csv", help="write one row per class and feature")
    add_argument("--seed", type=int, default=0, help="the seed of the permutations and bootstrap")


def _add_train_arguments(parser: ArgumentParser) -> None:
    _add_data_arguments(parser, "DATASET")
    _add_training_options(parser)
    add_argument = parser.add_argument
    add_argument("--model", default="dua-nets", help=MODEL_HELP)
    add_argument("--seed", type=int, default=0, help="the seed of the corruptions, split and model")
    add_argument(
        "--clusters",
        type=int,
        default=0,
        metavar="N",
        help="the number of clusters; default: estimated, for data without labels",
    )
    add_argument("--json", action="store_true", help="print the result as JSON")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the id of a run of DUA-Nets or PDMF")
    _add_data_arguments(parser, "PATH")
    parser.add_argument(
        "--out", metavar="FILE.csv", help="write one row per sample, with its embedding"
    )
    _add_device_option(parser)


def _add_study_arguments(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "data",
        nargs="*",
        metavar="DATASET",
        help="a dataset, a study's .toml file or a preset; omit it to list the presets",
    )
    _add_reader_options(parser)
    _add_training_options(parser)
    _add_list_option(parser, "--models", "A,B", f"any of {MODEL_HELP}")
    _add_list_option(parser, "--noise-view", "VIEW", "the view to corrupt")
    _add_list_option(parser, "--strengths", "0,2,5", "the noise strengths to sweep")
    add_argument("--fraction", type=float, help="the fraction of samples to corrupt")
    _add_repeatable_option(parser, "--sweep", "NAME=A,B", "sweep fraction, view, kind or a setting")
    add_argument("--seeds", type=int, metavar="N", help="the number of runs at each point")
    add_argument("--metric", metavar="NAME", help="the score to show, such as macro_f1 or ari")
    add_argument("--out", metavar="FILE", help="write the tidy table (.csv) or a LaTeX one (.tex)")
    add_argument("--figure", metavar="FILE", help="write the figure: .pdf, .svg, .png or .html")
    add_argument("--save", metavar="FILE.toml", help="write a study file that repeats this study")
    add_argument("--dry-run", action="store_true", help="only count the runs and estimate the time")
    # SUPPRESS preserves a value that precedes the subcommand, as in `viewlab --workers 2 study`.
    add_argument(
        "--workers",
        type=parse_positive_int,
        default=SUPPRESS,
        help="the number of training processes",
    )
    add_argument(
        "--scheduler", metavar="ADDRESS", default=SUPPRESS, help="run on this Dask cluster"
    )


def _add_data_arguments(parser: ArgumentParser, metavar: str) -> None:
    parser.add_argument("data", nargs="+", metavar=metavar, help=DATA_HELP)
    _add_reader_options(parser)


def _add_reader_options(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument_group("reading files").add_argument
    add_argument("--views", type=parse_name_list, metavar="A,B", help="the views to use, in order")
    add_argument("--labels", metavar="NAME", help="the column or variable of labels, or 'none'")
    add_argument("--id-column", metavar="NAME", help="the column of sample IDs, or 'none'")
    add_argument("--samples-in", choices=["rows", "columns"], help="the axis of the samples")
    add_argument(
        "--annotations", type=parse_name_list, metavar="A,B", help="columns that are not features"
    )
    add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark")


def _add_training_options(parser: ArgumentParser) -> None:
    _add_preprocessing_options(parser)
    _add_corruption_options(parser)
    add_argument = parser.add_argument
    add_argument("--rows", metavar="PART", help="the rows to corrupt: all, train or test")
    _add_device_option(parser)
    _add_groups_option(parser)
    add_argument(
        "--split", metavar="NAME", help="the column of train and test, or 'none' for a random split"
    )
    add_argument("--preset", choices=PRESETS, help="the default or the published settings")
    _add_repeatable_option(parser, "--set", "NAME=VALUE", "a model setting; see `viewlab models`")


def _add_preprocessing_options(parser: ArgumentParser) -> None:
    _add_list_option(parser, "--log1p", "A,B", "the views to transform with ln(1 + x)")
    parser.set_defaults(log1p=[])
    _add_repeatable_option(parser, "--keep", "VIEW=K", "keep a view's K most variable features")


def _add_corruption_options(parser: ArgumentParser) -> None:
    _add_repeatable_option(
        parser, "--noise", "VIEW:STRENGTH:FRACTION", "add Gaussian noise; VIEW may be A,B"
    )
    _add_repeatable_option(
        parser, "--corrupt", "KIND:VIEW:FRACTION", "apply a corruption; see `viewlab corruptions`"
    )
    parser.add_argument(
        "--absolute",
        action="store_true",
        help="measure noise in the data's units, as the paper does",
    )
    parser.add_argument(
        "--one-view", action="store_true", help="corrupt one random view of each sample"
    )


def _add_device_option(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def _add_groups_option(parser: ArgumentParser) -> None:
    parser.add_argument("--groups", metavar="NAME", help="the column of subjects, or 'none'")


def _add_list_option(parser: ArgumentParser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, type=parse_name_list, metavar=metavar, help=help)


def _add_repeatable_option(parser: ArgumentParser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help)
