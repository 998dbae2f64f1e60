"""The published baselines, and a constructor for short fits of them."""

from viewlab.models.registry import MODELS

CLASSIFIER_NAMES = ["late-fusion", "tmc", "ecml", "qmf", "cen"]
EMBEDDER_NAMES = ["ae2-nets", "dimc", "mdcr", "dmf-mvc", "rmsl"]
BASELINE_NAMES = CLASSIFIER_NAMES + EMBEDDER_NAMES


def build_baseline(name, epochs):
    """Return the seeded estimator of `name`. `epochs` applies only if it has that setting."""
    settings = {"epochs": epochs} if "epochs" in MODELS[name].options else {}
    return MODELS[name].build("default", settings, random_state=0, device="cpu")
