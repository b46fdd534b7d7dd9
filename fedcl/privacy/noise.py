"""Random numbers that cannot be told from chance without their key."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def uniform(key: bytes, purpose: str, count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1. Torch's generator would not do: its seed has only 32 bits."""
    stream = hashlib.shake_256(key + purpose.encode()).digest(8 * count)
    return np.asarray(((np.frombuffer(stream, "<u8") >> 12) + 0.5) / 2.0**52)


def normal_like(key: bytes, purpose: str, like: Tensor) -> Tensor:
    drawn = torch.special.ndtri(torch.from_numpy(uniform(key, purpose, like.numel())))
    return drawn.view(like.shape).to(like.device, like.dtype)  # type: ignore[no-any-return]
