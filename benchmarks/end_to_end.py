"""The cost of projections, studies and commands, and the memory of the job queue."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import psutil
from sklearn.manifold import TSNE, trustworthiness

import viewlab as vl
from benchmarks.common import (
    SEEDS,
    call_in_subprocess,
    compute_pca_residual,
    load_dataset,
    make_noisy_dataset,
    measure_call,
    measure_seconds,
    print_table,
    score_kmeans,
    use_temporary_home,
)
from viewlab.analysis import probes
from viewlab.analysis.projection import PROJECTION_METHODS, project_to_2d
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.process_pool import LocalExecutor
from viewlab.runs.spec_builder import build_run_spec

STUDY_STRENGTHS = (0, 1, 2, 5, 10)


def measure_command(*arguments: object) -> float:
    """Return the seconds of the `viewlab` command with `arguments`, including its start-up."""
    command = [sys.executable, "-m", "viewlab.cli", *map(str, arguments)]
    return measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def build_projection_rows(inputs: dict[str, np.ndarray]) -> list[list[str]]:
    """Compare the time and the trustworthiness of `project_to_2d` with the libraries' defaults."""
    import umap

    warnings.simplefilter("ignore")
    references = {
        "tsne": lambda points: TSNE(random_state=0).fit_transform(points),
        "umap": lambda points: umap.UMAP().fit_transform(points),
    }
    rows = []
    for method, project_with_reference in references.items():
        for name, points in inputs.items():
            # The warm-up uses the input itself, because UMAP's compiled code depends on its size.
            project_to_2d(points, method)
            project_with_reference(points)
            seconds, projection = measure_call(partial(project_to_2d, points, method), 3)
            reference_seconds, reference_xy = measure_call(partial(project_with_reference, points))
            rows.append(
                [
                    PROJECTION_METHODS[method],
                    name,
                    f"{seconds:.2f}",
                    f"{reference_seconds:.2f}",
                    f"{reference_seconds / seconds:.1f}×",
                    f"{trustworthiness(points, projection.xy):.4f}",
                    f"{trustworthiness(points, reference_xy):.4f}",
                ]
            )
    return rows


def report_projections() -> None:
    """Print the speed and the quality of t-SNE and UMAP, on four inputs."""
    digits, scenes = load_dataset("handwritten"), load_dataset("scene15")
    inputs = {
        "handwritten, DUA-Nets": vl.DUANets(random_state=0).fit(digits).embedding_,
        "handwritten, PDMF": vl.PDMF(random_state=0).fit(digits, digits.labels).transform(digits),
        "handwritten, pixels": digits.views["pixels"],
        "scene15, DUA-Nets": vl.DUANets(random_state=0).fit(scenes).embedding_,
    }
    rows = call_in_subprocess(build_projection_rows, inputs)  # as in the app's UMAP worker
    columns = [
        "method",
        "input",
        "seconds",
        "library default",
        "ratio",
        "trustworthiness",
        "the default's",
    ]
    print_table("Projections, against scikit-learn and umap-learn", columns, rows)


def _fit_and_score_sequentially() -> None:
    """Perform the fits and the scoring of the study, without its queue, workers and storage."""
    for seed in SEEDS:
        for strength in STUDY_STRENGTHS:
            for uncertainty in ("residual", None):
                data = make_noisy_dataset("cub", strength, seed)
                model = vl.DUANets(uncertainty=uncertainty, random_state=seed).fit(data)
                score_kmeans(model.embedding_, data, seed)
                train_mask = np.arange(len(data)) % 5 > 0
                probes.predict_knn_classes(model.embedding_, data.class_codes, train_mask, 3, seed)
                if strength and uncertainty:
                    compute_pca_residual(data, seed)


def report_study_time() -> None:
    """Print the seconds of `viewlab study`, compared with its fits in one process."""
    vl.DUANets().fit(load_dataset("cub"))  # warm-up
    sequential_seconds = measure_seconds(_fit_and_score_sequentially)
    with use_temporary_home() as home:
        strengths = ",".join(map(str, STUDY_STRENGTHS))
        arguments = ["study", "cub", "--noise-view", "image", "--strengths", strengths]
        study_seconds = measure_command(*arguments, "--out", home / "out.csv")
        cached_seconds = measure_command(*arguments, "--out", home / "out.csv")
    columns = [
        "sequential fits and scoring",
        "`viewlab study`, start-up included",
        "ratio",
        "repeated, with stored runs",
    ]
    row = [
        f"{sequential_seconds:.1f}",
        f"{study_seconds:.1f}",
        f"{study_seconds / sequential_seconds:.2f}×",
        f"{cached_seconds:.2f}",
    ]
    print_table("A study of 30 runs on CUB, in seconds", columns, [row])


def report_command_time() -> None:
    """Print the seconds of importing viewlab, of its help, and of training from the shell."""
    import_command = [sys.executable, "-c", "import viewlab"]
    with use_temporary_home():
        durations = {
            "`import viewlab`": measure_seconds(
                lambda: subprocess.run(import_command, check=True), 5
            ),
            "`viewlab --help`": np.median([measure_command("--help") for _ in range(5)]),
            "`viewlab train handwritten`": measure_command("train", "handwritten"),
            "the same again": measure_command("train", "handwritten"),
        }
    row = [f"{seconds:.2f}" for seconds in durations.values()]
    print_table("Commands, start-up included", list(durations), [row])


def report_queue_memory() -> None:
    """Print the proportional set size of this process and its workers, during 200 runs."""

    def read_megabytes() -> float:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(process.memory_full_info().pss for process in processes) / 1e6

    toy, megabytes = load_dataset("toy"), {}  # by the number of finished runs
    with use_temporary_home() as home, JobQueue(LocalExecutor(2)) as queue:
        for run_count in range(20, 201, 20):
            for seed in range(run_count - 20, run_count):
                queue.submit_run(build_run_spec(toy, seed=seed), "benchmark", pin=False)
            while active_keys := set(queue.list_active_jobs()):
                queue.wait_for_any(active_keys, 1)
            megabytes[run_count] = read_megabytes()
        result_count = len(list(home.glob("runs/*/result.npz")))
    print_table(
        "Memory of a queue and its two workers (MB)",
        ["after 20 runs", "after 100", "after 200", "results left after pruning"],
        [[*(f"{megabytes[run_count]:.0f}" for run_count in (20, 100, 200)), result_count]],
    )
