"""The batches of both stages. A batch size or epoch count of 0 is derived from the data's size."""

import math

from viewlab.datasets import matrix_ops
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.nn.trainer import BatchPlan, Trainer

# Tuned for speed against accuracy; docs/departures.md names the data.
PRETRAINING_STEP_COUNT = 10
PRETRAINING_BATCH_SIZE = 600
MAX_PRETRAINING_BATCH_CELLS = 3_000_000  # a step holds several copies of its batch
# The steps and the batch size of fine-tuning on `REFERENCE_SAMPLE_COUNT` samples.
FINE_TUNING_STEP_COUNT = 150
FINE_TUNING_BATCH_SIZE = 256
REFERENCE_SAMPLE_COUNT = 1600


def count_pretraining_rows(settings: PDMFSettings, sample_count: int, feature_count: int) -> int:
    """Return how many samples to pre-train on. Eq. 3 needs all their features as a dense matrix."""
    if not settings.components:
        return sample_count
    return min(sample_count, matrix_ops.get_max_dense_rows(feature_count))


def plan_pretraining(
    settings: PDMFSettings, row_count: int, feature_count: int, trainer: Trainer
) -> BatchPlan:
    """Return the batches of pre-training on `row_count` samples."""
    base_size = 4 * PRETRAINING_BATCH_SIZE if settings.nonnegative else PRETRAINING_BATCH_SIZE
    max_size = max(32, MAX_PRETRAINING_BATCH_CELLS // feature_count)
    default_size = min(max(base_size, row_count // 50), max_size)
    epoch = trainer.plan_batches(row_count, settings.batch_size or default_size, 1)
    # Only the signed spectral initialisation is already close to the optimum.
    step_count = PRETRAINING_STEP_COUNT * (1 if settings.has_screened_factors else 32)
    epoch_count = settings.pretrain_epochs or max(6, step_count // epoch.steps_per_epoch)
    return BatchPlan(row_count, epoch.max_batch_size, epoch_count)


def plan_fine_tuning(settings: PDMFSettings, row_count: int, trainer: Trainer) -> BatchPlan:
    """Return the batches of fine-tuning on `row_count` labelled samples.

    The batch size and the step count both grow with `row_count`. Their product grows sublinearly.
    """
    relative_size = row_count / REFERENCE_SAMPLE_COUNT
    default_size = int(FINE_TUNING_BATCH_SIZE * max(relative_size, 0.1) ** 0.35)
    epoch = trainer.plan_batches(row_count, settings.batch_size or default_size, 1)
    exponent = 0.5 if relative_size > 1 else 0.3
    step_count = max(100, FINE_TUNING_STEP_COUNT * relative_size**exponent)
    epoch_count = settings.epochs or math.ceil(step_count / epoch.steps_per_epoch)
    return BatchPlan(row_count, epoch.max_batch_size, epoch_count)
