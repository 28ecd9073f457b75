"""Preprocessing of crops for the first convolution. It is part of every exported graph."""

from torch import Tensor
from torch.nn import functional


def standardize_crops(crops: Tensor) -> Tensor:
    """Convert (batch, size, size) uint8 to (batch, 1, size, size), each with mean 0 and std 1."""
    pixels = crops[:, None].float()
    pixels = pixels - pixels.mean((2, 3), keepdim=True)
    return pixels / (pixels.square().mean((2, 3), keepdim=True) + 1).sqrt()


def resize_images(pixels: Tensor, height: int, width: int) -> Tensor:
    return functional.interpolate(pixels, (height, width), mode="bilinear")
