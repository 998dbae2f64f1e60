"""The base class of DUA-Nets and PDMF, which handles devices and memory."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from viewlab.audit.config import AuditConfig
from viewlab.audit.view_auditor import ViewAuditor
from viewlab.datasets import matrix_ops
from viewlab.errors import TrainingError, is_out_of_memory
from viewlab.models.estimator import MultiViewEstimator
from viewlab.models.view_masking import ViewFlags
from viewlab.nn import devices
from viewlab.nn.fit_progress import FitCallback
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.system.resources import get_memory_limit

ACTIVATION_COPY_COUNT = 5  # copies of its activations that a step holds, gradients included
BATCH_DIVISORS = (1, 4, 16)  # a fit that runs out of memory is retried with the next divisor


class StepMemory(NamedTuple):
    """The quantities that determine the memory of one step of a training stage."""

    stage: str
    batch_size: int
    activations_per_sample: int
    width_description: str  # the cause of `activations_per_sample`, such as "hidden=64"
    width_setting: str  # the setting that reduces it

    @property
    def byte_count(self) -> int:
        activation_count = self.batch_size * self.activations_per_sample
        return ACTIVATION_COPY_COUNT * torch.float32.itemsize * activation_count


class NetworkEstimator(MultiViewEstimator):
    """An estimator whose fitted state is `scaler_`, `auditor_`, `network_` and `RESULTS`.

    A subclass implements `_build_network`, `_train`, `_estimate_step_memory` and `_transform`.
    """

    RESULTS: ClassVar[tuple[str, ...]]  # attributes that hold an array, a list of arrays, or None

    network_: Any
    auditor_: ViewAuditor | None
    has_anomaly_detector: Any  # a property of the settings, which a subclass inherits first

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """Return an unfitted estimator with the published settings.

        Parameters
        ----------
        **settings
            Constructor arguments, which override the published values.
        """
        return cls(**cls.PAPER_SETTINGS | settings)

    @property
    def lacks_auditor(self) -> bool:
        """Whether the settings ask for an auditor but the model, from format 2, has none."""
        return self.has_anomaly_detector and self.auditor_ is None

    def fit_auditor(self, views: list[np.ndarray], class_codes: np.ndarray | None) -> ViewFlags:
        """Fit `auditor_` to the training `views`, as `schema_` transforms them, and flag them."""
        self.auditor_ = ViewAuditor(self.schema_.widths, AuditConfig())
        trainer = Trainer(torch.device(self.device_), self.seed_)
        scores = self.auditor_.fit_score_samples(views, class_codes, trainer)
        return ViewFlags.for_training_samples(scores)

    def _audit_training_views(
        self, views: list[np.ndarray], class_codes: np.ndarray | None
    ) -> tuple[ViewFlags | None, np.ndarray | None]:
        """Return the flags and the mask, `(V, n)`, of the rows to fit the scaler to, or None."""
        self.auditor_ = None
        if not self.has_anomaly_detector:
            return None, None
        flags = self.fit_auditor(views, class_codes)
        # The views of one subject or block of time predict each other through that group. Compared
        # with that, the views of every new group would seem to be mismatched.
        if self.groups_ is not None and np.median(np.bincount(self.groups_)[self.groups_]) > 1:
            assert self.auditor_ is not None
            self.auditor_.disable_mismatch_test()
        is_present = np.stack([matrix_ops.compute_presence_mask(view) for view in views])
        return flags, is_present & ~flags.is_outlier.cpu().numpy()

    def _audit_new_samples(self, views: list[np.ndarray], data: ProjectedViews) -> ViewFlags | None:
        """Return the flags of `views`, whose projection is `data`."""
        if self.auditor_ is not None:
            return ViewFlags.for_new_samples(self.auditor_, views)
        if self.lacks_auditor:  # every view is taken to be sound
            data.may_be_noisy.zero_()
        return None

    def _build_network(self) -> nn.Module:
        """Return the untrained network for the settings and `schema_`."""
        raise NotImplementedError

    def _train(self, views: list[np.ndarray], y: Any, trainer: Trainer) -> None:
        """Fit `scaler_` and `network_`, and set the attributes that `RESULTS` names."""
        raise NotImplementedError

    def _estimate_step_memory(self, y: Any, trainer: Trainer) -> list[StepMemory]:
        """Return the memory of a step of each stage, at the batch size that `_train` will use."""
        raise NotImplementedError

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        device = devices.resolve_device(self.device)
        self.device_ = str(device)
        # After one large block is freed, glibc keeps a step's temporaries for the next step,
        # instead of unmapping their pages and faulting them in again (see mallopt(3)).
        torch.empty(31 << 20, dtype=torch.uint8)
        if device.type == "cpu":
            _check_memory_budget(self._estimate_step_memory(y, Trainer(device, self.seed_)))
        for batch_divisor in BATCH_DIVISORS:
            trainer = Trainer(device, self.seed_, progress, batch_divisor)
            try:
                with self._use_device():
                    self.network_ = self._build_network().to(device)
                    self._train(views, y, trainer)
                self.history_ = trainer.history
                return
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self.network_ = None
            torch.cuda.empty_cache()
        cpu_hint = "" if device.type == "cpu" else ", or train with device='cpu'"
        raise TrainingError(
            f"Device {device} ran out of memory, even with the batch size divided by "
            f"{BATCH_DIVISORS[-1]}. Free some of its memory, or select fewer features{cpu_hint}."
        )

    @contextlib.contextmanager
    def _use_device(self) -> Iterator[None]:
        """Make `device_` the current CUDA device, and disable gradients outside training steps."""
        is_cuda = self.device_.startswith("cuda")
        with torch.no_grad(), torch.cuda.device(self.device_ if is_cuda else -1):
            yield
        if is_cuda:  # the allocator never reuses the memory pool of a CUDA graph
            torch.cuda.empty_cache()


def _check_memory_budget(steps: list[StepMemory]) -> None:
    """Raise `TrainingError` if the largest of `steps` exceeds the process's memory limit.

    On a CPU there is no allocation error to catch: the operating system overcommits memory, and
    kills the process when it uses the pages.
    """
    largest = max(steps, key=lambda step: step.byte_count)
    limit = get_memory_limit()
    if largest.byte_count > limit:
        raise TrainingError(
            f"A {largest.stage} step of {largest.batch_size:,} samples with "
            f"{largest.width_description} needs about {_format_bytes(largest.byte_count)} of "
            f"memory, but this process is limited to {_format_bytes(limit)}. "
            f"Set batch_size below {largest.batch_size:,}, or lower {largest.width_setting}."
        )


def _format_bytes(byte_count: float) -> str:
    if byte_count < 2**30:
        return f"{byte_count / 2**20:,.0f} MiB"
    return f"{byte_count / 2**30:,.1f} GiB"
