"""The pipeline from a spec to a run's files: split, fit, evaluate and score.

The app, the command line, the library and studies all compute their runs with `execute_run`.
"""

import contextlib
import io
import math
import time
from collections.abc import Iterator

import torch

from viewlab.analysis import probes
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.serialization import serialize_metadata
from viewlab.models.persistence import write_model
from viewlab.models.protocols import Output
from viewlab.runs.evaluation import collect_arrays
from viewlab.runs.fitting import ProgressCallback, downsample_history, fit_folds
from viewlab.runs.scoring import compute_scores
from viewlab.runs.spec import RunSpec
from viewlab.runs.split_policy import make_split
from viewlab.storage.records import encode_record, write_bundle
from viewlab.storage.run_store import MODEL_FILE, RESULT_FILE, SUMMARY_FILE
from viewlab.system.resources import limit_to_one_thread

MAX_SINGLE_THREAD_CELLS = 5_000_000


def execute_run(spec: RunSpec, data: Dataset, on_progress: ProgressCallback) -> dict[str, bytes]:
    """Train and score a run, without writing to disk.

    Parameters
    ----------
    spec : RunSpec
        The run.
    data : Dataset
        The clean dataset of `spec`, with all its views.
    on_progress : callable
        Receives the progress several times a second, and may raise `Cancelled`.

    Returns
    -------
    dict of str to bytes
        The contents of the run's files, by name.
    """
    start_time = time.perf_counter()
    split = make_split(spec, data)
    with limit_run_threads(spec, data):
        folds = fit_folds(spec, data, split, on_progress)
        model, history = folds[0].model, downsample_history(folds[0].model.history_)
        on_progress({"stage": "scoring", "fraction": 1.0, "history": history})
        outputs = model.outputs & spec.outputs
        arrays = collect_arrays(spec, folds, outputs)
    record, dataset_arrays = serialize_metadata(folds[0].data)
    arrays.update(dataset_arrays)
    record |= {
        "outputs": sorted(outputs),
        "history": history,
        "kept_features": model.schema_.kept,
        "split": split.description,
        "scaling": model.describe_scaling(),
    }
    buffers = {RESULT_FILE: io.BytesIO()}
    write_bundle(buffers[RESULT_FILE], record, arrays)
    if Output.MODEL_FILE in outputs:
        buffers[MODEL_FILE] = io.BytesIO()
        write_model(model, buffers[MODEL_FILE])
    summary = {
        **compute_scores(outputs, arrays),
        "split": split.title,
        "device": model.device_,
        "folds": len(folds),
        "sampled": data.n_samples > probes.MAX_ROWS,
        "fit_seconds": sum(fold.fit_seconds for fold in folds),
        "seconds": time.perf_counter() - start_time,
    }
    files = {name: buffer.getvalue() for name, buffer in buffers.items()}
    return files | {SUMMARY_FILE: encode_record(summary)}


@contextlib.contextmanager
def limit_run_threads(spec: RunSpec, data: Dataset) -> Iterator[None]:
    """Limit a small run to one thread.

    More threads barely speed it up, concurrent runs use the cores better, and the thread count
    changes the order of summation and therefore the last digits of a result.
    """
    cell_count = sum(math.prod(view.shape) for view in data.views.values())
    if spec.preset == "paper" or cell_count > MAX_SINGLE_THREAD_CELLS:
        yield
        return
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with limit_to_one_thread():
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
