"""`train`: computes one run in the calling process, and stores it as the app does."""

import contextlib
import time
from typing import Any

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.loader import as_dataset
from viewlab.datasets.readers.source_files import Source
from viewlab.execution.jobs import TrainingJob, classify_error
from viewlab.models.custom.fingerprint import preserve_digest
from viewlab.models.custom.registration import register_model
from viewlab.runs.dataset_registration import discard_imports_on_refusal, ensure_registered
from viewlab.runs.fitting import ProgressCallback
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RunState

CLAIM_POLL_INTERVAL_SECONDS = 0.1


def train(
    data: Dataset | Source,
    model: Any = "dua-nets",
    *,
    progress: ProgressCallback | None = None,
    **fields: Any,
) -> Run:
    """Train a model, score it, and store the run.

    A run that is already stored is returned without training. If another process is computing the
    same run, this function waits for it.

    Parameters
    ----------
    data : Dataset, str, path or list of paths
        A dataset, or any source that `viewlab.load` accepts. A dataset that is not in the
        catalogue is imported, so that the app can open the run.
    model : str or estimator, default="dua-nets"
        The name of a model, an import path such as `"package.module:Class"`, or an estimator.
    progress : callable, optional
        Called during training with a dict of the `stage`, the completed `fraction` and the loss
        `history`. It may raise `viewlab.Cancelled` to stop the run.
    **fields
        Fields of `RunSpec`: `preset`, `settings`, `corruptions`, `views`, `log1p`,
        `most_variable`, `seed`, `split`, `groups`, `test_share`, `unused_share`, `knn`,
        `n_clusters` and `device`. They override the parameters of an estimator that is passed as
        `model`.

    Returns
    -------
    Run
        The finished run. Its `result()` loads the scores and arrays.

    Raises
    ------
    SettingError, DataError
        If an argument is invalid, or does not apply to `data`.
    TrainingError
        If training fails, for example because the loss diverges.

    Examples
    --------
    >>> run = train("handwritten", "pdmf", settings={"latent_dim": 32}, seed=1)  # doctest: +SKIP
    >>> run.result().metrics["accuracy"]  # doctest: +SKIP
    """
    data = as_dataset(data)
    model_name, model_settings, model_fields = register_model(model)
    settings = model_settings | dict(fields.get("settings", {}))
    fields = model_fields | fields | {"settings": settings}
    build_run_spec(data, model_name, **fields)  # validates before the dataset is stored
    with discard_imports_on_refusal():
        data = ensure_registered(data)
        return _complete_run(build_run_spec(data, model_name, **fields), data, progress)


def _complete_run(spec: RunSpec, data: Dataset, progress: ProgressCallback | None) -> Run:
    """Return the finished run of `spec`, which is stored, computed here, or awaited."""
    job = TrainingJob(spec, pin=True)
    job.run.discard_corrupt_results()
    job.run.update_scores()

    def report_progress(update: dict[str, Any]) -> None:
        job.write_progress(update)
        if progress:
            progress(update)

    while not job.is_done and not job.begin():  # another process holds the run's claim
        if progress:
            progress(job.run.get_progress())
        time.sleep(CLAIM_POLL_INTERVAL_SECONDS)
    if job.is_started:
        try:
            job.store_output(_execute_in_process(job.spec, data, report_progress))
        except BaseException as error:
            job.end(*classify_error(error))
            raise
        job.end(RunState.DONE)
    return job.run


def _execute_in_process(
    spec: RunSpec, data: Dataset, report_progress: ProgressCallback
) -> dict[str, bytes]:
    """Return the run's files. Side effects of fitting a custom estimator do not change its id."""
    from viewlab.runs.pipeline import execute_run

    get_estimator = spec.custom_model and spec.custom_model.get_estimator
    with preserve_digest(get_estimator()) if get_estimator else contextlib.nullcontext():
        return execute_run(spec, data, report_progress)
