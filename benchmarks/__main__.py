"""Print the benchmark tables as Markdown. Run this on an otherwise idle machine."""

import argparse
import os
import pkgutil
import platform
from pathlib import Path

import torch

from benchmarks import ROOT

SECTIONS = {  # each section's function, as module:name
    "unseen": "unseen:report_unseen_datasets",
    "clusters": "unseen:report_clusters",
    "rare_class": "unseen:report_rare_class",
    "clustering": "accuracy:report_clustering",
    "robustness": "accuracy:report_noise_robustness",
    "classification": "accuracy:report_classification",
    "structure": "accuracy:report_structure",
    "recovery": "recovery:report_recovery",
    "coverage": "coverage:report_coverage",
    "confounding": "confounding:report_confounding",
    "detection": "detection:report_detection",
    "false_discoveries": "false_discoveries:report_false_discoveries",
    "audit_ablations": "false_discoveries:report_audit_ablations",
    "corruption": "robustness:report_corruption_robustness",
    "baselines": "baselines:report_baselines",
    "protocols": "baselines:report_protocols",
    "intervals": "baselines:report_confidence_intervals",
    "imbalance": "baselines:report_class_imbalance",
    "audit_time": "detection:report_audit_time",
    "marker_time": "recovery:report_marker_time",
    "speed": "speed:report_fit_time",
    "scale": "speed:report_scaling",
    "peak_memory": "memory:report_peak_memory",
    "papers": "papers:report_paper_presets",
    "ablations": "ablations:report_ablations",
    "projections": "end_to_end:report_projections",
    "studies": "end_to_end:report_study_time",
    "commands": "end_to_end:report_command_time",
    "queue_memory": "end_to_end:report_queue_memory",
    "csv": "readers:report_csv_time",
    "formats": "readers:report_other_format_time",
    "startup": "browser:report_startup_time",
    "browser": "browser:report_interaction_time",
    "features": "features:report_feature_time",
    "concurrent_users": "browser:report_concurrent_users",
}
SHARED_DIRECTORY = ROOT.parent / "shared"  # optional datasets and recipes beside the checkout


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}"
    )
    parser.add_argument(
        "--yardstick",
        type=Path,
        dest="recipes_path",
        metavar="PATH",
        default=next(SHARED_DIRECTORY.glob("baselines/published_recipes.py"), None),
        help="a published_recipes.py that the speed section uses as its reference; "
        "default: the paper() presets",
    )
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections).difference(SECTIONS):
        parser.error(f"SECTION must be one of {', '.join(SECTIONS)}, not {min(unknown_sections)!r}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if SHARED_DIRECTORY.is_dir():
        os.environ.setdefault("VIEWLAB_DATA", str(SHARED_DIRECTORY / "datasets"))
    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no CUDA GPU"
    print(f"{platform.machine()}, {os.cpu_count()} cores, {gpu_name}, torch {torch.__version__}")
    for section in arguments.sections or SECTIONS:
        report = pkgutil.resolve_name(f"benchmarks.{SECTIONS[section]}")
        if section == "speed":
            report(arguments.recipes_path)
        else:
            report()


if __name__ == "__main__":
    main()
