"""The device that probes run on."""

from __future__ import annotations

import os
import re

from k2scale.errors import BadInputError, UnavailableError
from k2scale.worker.nvidia import DriverError, Gpu, visible_gpus


def require_device(text: str) -> str:
    """Turn `--device` into `cpu` or `cuda:N`, a card that this process can use."""
    device = parse_device(text)
    return device if device == "cpu" else find_gpu(device).device


def parse_device(text: str) -> str:
    """Turn `--device` into `cpu` or `cuda:N`, whether or not this machine has that card."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", text.strip().lower())
    if not match:
        raise BadInputError(f"{text!r} is not a device. Give cpu, cuda or cuda:N, such as cuda:1.")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"


def card_name(device: str) -> str | None:
    """The model of the card behind a device that `require_device` gave; None for the CPU."""
    return None if device == "cpu" else find_gpu(device).name


def find_gpu(device: str) -> Gpu:
    """The card behind `cuda:N`. Raises UnavailableError."""
    try:
        gpus = require_gpus()
    except DriverError as error:
        raise UnavailableError(f"There is no GPU to run on: {error}. Use --device cpu.") from None
    for gpu in gpus:
        if gpu.device == device:
            return gpu
    choices = ", ".join(f"{gpu.device} ({gpu.name})" for gpu in gpus)
    raise UnavailableError(f"There is no GPU {device}{_restriction()}. Choose from: {choices}.")


def require_gpus() -> list[Gpu]:
    """Every usable card, at least one. Raises DriverError with the reason for having none."""
    gpus = visible_gpus()
    if not gpus:
        raise DriverError(f"the NVIDIA driver offers no card{_restriction()}")
    return gpus


def _restriction() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
