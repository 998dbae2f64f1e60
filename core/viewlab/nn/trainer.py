"""The training loop of all networks: batches, progress, divergence checks and CUDA graphs."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from viewlab.errors import TrainingError
from viewlab.nn.fit_progress import FitCallback, FitProgress, LossHistory

# Takes the row indices of a batch and the completed fraction of the stage. Returns the losses.
StepFunction = Callable[[Tensor, Tensor], dict[str, Tensor]]
ProgressRange = tuple[float, float]  # the fractions of a fit at which a stage starts and ends

EAGER_STEP_COUNT = 2  # steps that run before the capture, so that all lazy allocation is complete
REPORT_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class BatchPlan:
    """`epoch_count` passes over `row_count` rows, in equal batches of at most `max_batch_size`."""

    row_count: int
    max_batch_size: int
    epoch_count: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.row_count / self.max_batch_size)

    @property
    def batch_size(self) -> int:
        return math.ceil(self.row_count / self.steps_per_epoch)

    @property
    def step_count(self) -> int:
        return self.epoch_count * self.steps_per_epoch


@dataclass
class Trainer:
    """The device, the random number generator and the loss history of one fit.

    Attributes
    ----------
    device : torch.device
    seed : int
        The seed of the generator. The global generator of torch is never used.
    progress : callable or None
        Receives a `FitProgress` a few times a second.
    batch_divisor : int
        Divides every batch size. It is above 1 when a fit is retried after running out of memory.
    use_cuda_graphs : bool
        Whether to capture each step as a CUDA graph, if `device` is a CUDA device.
    history : dict
        The value of each loss term at each step, as `history[stage][term][step]`.
    """

    device: torch.device
    seed: int
    progress: FitCallback = None
    batch_divisor: int = 1
    use_cuda_graphs: bool = True
    history: LossHistory = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.generator = torch.Generator(self.device).manual_seed(self.seed)

    def randn(self, *shape: int) -> Tensor:
        """Return `torch.randn(shape)`, drawn from this fit's generator."""
        return torch.randn(shape, generator=self.generator, device=self.device)

    def rand(self, *shape: int) -> Tensor:
        """Return `torch.rand(shape)`, drawn from this fit's generator."""
        return torch.rand(shape, generator=self.generator, device=self.device)

    def sample_indices(self, row_count: int, max_count: int) -> Tensor:
        """Return at most `max_count` distinct indices below `row_count`, in random order."""
        return torch.randperm(row_count, generator=self.generator, device=self.device)[:max_count]

    def plan_batches(self, row_count: int, max_batch_size: int, epoch_count: int) -> BatchPlan:
        """Return a `BatchPlan` whose batch size is divided by `batch_divisor`."""
        max_batch_size = max(2, min(row_count, max_batch_size) // self.batch_divisor)
        return BatchPlan(row_count, max_batch_size, epoch_count)

    def run_stage(
        self,
        stage: str,
        step: StepFunction,
        batches: BatchPlan,
        progress_range: ProgressRange = (0.0, 1.0),
        before_epoch: Callable[[int], None] | None = None,
    ) -> None:
        """Call `step` on each batch, and append its losses to `history[stage]`.

        Parameters
        ----------
        stage : str
            The name of the stage.
        step : callable
            Takes the batch's row indices and the completed fraction of the stage, as tensors,
            and returns the losses by name, with the total first. On CUDA it is captured once and
            then replayed. So it must not read a tensor's value on the host, and any state that
            changes between steps must be updated in place.
        batches : BatchPlan
        progress_range : (float, float)
            The fractions of the fit that are reported at the start and the end of the stage.
        before_epoch : callable or None
            Is called with the index of each epoch before its first step, outside the CUDA graph.

        Raises
        ------
        TrainingError
            If the total loss diverges.
        """
        rows = torch.empty(batches.batch_size, dtype=torch.long, device=self.device)
        progress_fraction = torch.zeros((), device=self.device)
        loss_names: list[str] = []

        def run_eager_step() -> Tensor:
            progress_fraction.add_(1 / (batches.step_count + 1))
            with torch.enable_grad():
                losses = step(rows, progress_fraction)
            loss_names[:] = losses
            return torch.stack([loss.detach() for loss in losses.values()])

        run_step: Callable[[], Tensor] = run_eager_step
        if self.use_cuda_graphs and self.device.type == "cuda":
            run_step = _CudaGraphStep(run_eager_step, self.generator)
        start, end = progress_range
        pending_losses: list[Tensor] = []
        last_report_time = -math.inf
        for index, batch_rows in enumerate(self._iter_batch_rows(batches)):
            if before_epoch and index % batches.steps_per_epoch == 0:
                before_epoch(index // batches.steps_per_epoch)
            rows.copy_(batch_rows)
            pending_losses.append(run_step())
            is_last_step = index + 1 == batches.step_count
            if is_last_step or time.monotonic() - last_report_time > REPORT_INTERVAL_SECONDS:
                self._record_losses(stage, loss_names, pending_losses)
                _check_divergence(stage, self.history[stage][loss_names[0]], is_last_step)
                pending_losses = []
                last_report_time = time.monotonic()
                if self.progress:
                    fraction = start + (end - start) * (index + 1) / batches.step_count
                    self.progress(FitProgress(stage, fraction, self.history))

    def _iter_batch_rows(self, batches: BatchPlan) -> Iterator[Tensor]:
        """Yield the rows of each batch. An epoch's last batch can overlap the previous one."""
        row_count, batch_size = batches.row_count, batches.batch_size
        order = torch.arange(row_count, device=self.device)
        for _ in range(batches.epoch_count):
            if batches.steps_per_epoch > 1:
                order = self.sample_indices(row_count, row_count)
            for index in range(batches.steps_per_epoch):
                start = min(index * batch_size, row_count - batch_size)
                yield order[start : start + batch_size]

    def _record_losses(self, stage: str, loss_names: list[str], losses: list[Tensor]) -> None:
        """Copy `losses`, a tensor for each step, to the host and append them to `history`."""
        curves = self.history.setdefault(stage, {name: [] for name in loss_names})
        for name, values in zip(loss_names, torch.stack(losses).T.tolist(), strict=True):
            curves[name] += values


def _check_divergence(stage: str, total_losses: list[float], is_finished: bool) -> None:
    """Raise `TrainingError` if the loss is not finite, or ends far above its initial value."""
    first, last = total_losses[0], total_losses[-1]
    # A loss can spike and recover, so only its minimum over the last tenth of the stage counts.
    final_minimum = min(total_losses[-len(total_losses) // 10 :]) if is_finished else first
    if not math.isfinite(last) or final_minimum > first + 2 * max(1, abs(first)):
        raise TrainingError(
            f"The loss diverged in {stage}: it went from {first:.3g} to {last:.3g}. "
            "Lower the learning rates."
        )


class _CudaGraphStep:
    """A step that is replayed as a CUDA graph, because kernel launches dominate small models."""

    def __init__(self, step: Callable[[], Tensor], generator: torch.Generator) -> None:
        self.step = step
        self.call_count = 0
        self.graph = torch.cuda.CUDAGraph()
        self.graph.register_generator_state(generator)

    def __call__(self) -> Tensor:
        self.call_count += 1
        if self.call_count <= EAGER_STEP_COUNT:
            return self.step()
        if self.call_count == EAGER_STEP_COUNT + 1:
            self._capture_graph()
        self.graph.replay()
        return self.losses.clone()

    def _capture_graph(self) -> None:
        stream = _get_capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.losses = self.step()
            finally:
                self.graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)


@functools.cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return the stream that all graphs share, because cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device_index)
