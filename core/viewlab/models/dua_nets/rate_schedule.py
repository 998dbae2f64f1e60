"""The training stages and their learning rates: as published, or the shorter `schedule="ramp"`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.nn.trainer import BatchPlan, ProgressRange, Trainer

# With `batch_size=0`, a batch has up to this many samples, or more if the epoch would be too long.
DEFAULT_BATCH_SIZE = 5000
MAX_DEFAULT_STEPS_PER_EPOCH = 32


@dataclass(frozen=True)
class Stage:
    """One training stage. The warm-up minimises the squared error, with one σ for all samples."""

    is_warmup: bool
    is_ramped: bool
    batches: BatchPlan
    progress_range: ProgressRange

    @property
    def name(self) -> str:
        return "warm-up" if self.is_warmup else "training"

    def compute_rate_factor(self, progress_fraction: Tensor) -> Tensor:
        """Return the multiplier of the learning rates at `progress_fraction` of the stage."""
        if self.is_ramped:
            return 1 - progress_fraction**4  # a plateau, and then a decay to 0
        if self.is_warmup:
            return torch.ones_like(progress_fraction)
        # The step decay of the authors' code.
        return 0.2 * 0.9 ** (progress_fraction * self.batches.step_count / 20).floor()


def plan_stages(settings: DUANetsSettings, sample_count: int, trainer: Trainer) -> list[Stage]:
    """Return the warm-up stage, if `warmup_epochs` is above 0, and the main stage."""
    default_batch_size = max(DEFAULT_BATCH_SIZE, sample_count // MAX_DEFAULT_STEPS_PER_EPOCH)
    batch_size = settings.batch_size or default_batch_size
    is_ramped = settings.schedule == "ramp"
    warmup_fraction = settings.warmup_epochs / (settings.warmup_epochs + settings.epochs)
    stages = []
    if settings.warmup_epochs:
        batches = trainer.plan_batches(sample_count, batch_size, settings.warmup_epochs)
        stages.append(Stage(True, is_ramped, batches, (0, warmup_fraction)))
    batches = trainer.plan_batches(sample_count, batch_size, settings.epochs)
    return [*stages, Stage(False, is_ramped, batches, (warmup_fraction, 1))]
