"""Selection of the torch device."""

import torch

from viewlab.errors import SettingError


def list_devices() -> list[str]:
    """Return the devices that "auto" can select, in order of preference: all GPUs, or the CPU."""
    if torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps" if torch.backends.mps.is_available() else "cpu"]


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the torch device for a `device` setting.

    Parameters
    ----------
    name : str or torch.device
        "auto", "cpu", "cuda", or an element of `list_devices()`, in any letter case.

    Returns
    -------
    torch.device
        For "auto", the current CUDA device, otherwise MPS, otherwise the CPU.

    Raises
    ------
    SettingError
        If this machine has no such device.
    """
    name = str(name).lower()
    available = list_devices()
    if name in ("auto", "cuda") and available[0].startswith("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    if name == "auto":
        return torch.device(available[0])
    if name in (*available, "cpu"):
        return torch.device(name)
    choices = ", ".join(dict.fromkeys(["auto", *available, "cpu"]))
    raise SettingError(
        f"device must be one of {choices}, not {name!r}. {explain_missing_gpu()}".strip()
    )


def explain_missing_gpu() -> str:
    """Return why no GPU is available and what to install, or "" if a GPU is available."""
    if list_devices() != ["cpu"]:
        return ""
    if torch.backends.cuda.is_built():
        return "PyTorch detects no GPU. If the machine has an NVIDIA GPU, install its driver."
    return (
        f"PyTorch {torch.__version__} is a CPU build. For an NVIDIA GPU, install a CUDA build "
        "from pytorch.org."
    )
