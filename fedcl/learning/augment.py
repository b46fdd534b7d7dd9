"""The augmentation of Lenga et al., as one resampling of the whole batch on its device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fedcl.learning.device import to_device

PROBABILITY = 0.9
MAX_SCALING = 0.15
MAX_ROTATION = math.radians(5)
MAX_SHIFT = 0.1


def draw_transforms(count: int, generator: torch.Generator) -> Tensor:
    """Affine maps from output to input, in coordinates that run from -1 to 1."""
    applies = torch.rand(count, generator=generator) < PROBABILITY
    scaling, rotation, shift_x, shift_y, coin = applies * (
        2 * torch.rand(5, count, generator=generator) - 1
    )
    scale, angle = 1 + MAX_SCALING * scaling, MAX_ROTATION * rotation
    cos, sin, mirror = angle.cos() / scale, angle.sin() / scale, torch.where(coin < 0, -1, 1)
    linear = torch.stack([mirror * cos, mirror * sin, -sin, cos], dim=1).view(count, 2, 2)
    shift = 2 * MAX_SHIFT * torch.stack([shift_x, shift_y], dim=1).unsqueeze(2)
    return torch.cat([linear, -linear @ shift], dim=2)


def augment(images: Tensor, generator: torch.Generator) -> Tensor:
    transforms = to_device(draw_transforms(len(images), generator), images.device)
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)
