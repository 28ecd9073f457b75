"""MPCNN as published: three CNN streams, hierarchical fusion and pose-specific branches."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mien.models.fusion import ModelOutput, Recognizer, init_kaiming
from mien.models.preprocessing import resize_images, standardize_crops
from mien.models.winograd import WinogradConv2d

FACE_SIZE = 200
PART_SIZE = (40, 140)
STREAM_STRIDE = 8
_STREAM_FEATURE_COUNT = 512
_FUSION_WIDTHS = (1024, 1536)
_KEEP_PROBABILITIES = (0.7, 0.8)
_CHUNK_PIXEL_COUNT = 12_000


class Mpcnn(nn.Module):
    """With `parts` false, only the face stream remains: the ablation of eyes and mouth."""

    def __init__(self, class_count: int, view_count: int, parts: bool = True) -> None:
        super().__init__()
        self.face = build_stream((32, 64, 64), (FACE_SIZE, FACE_SIZE), _STREAM_FEATURE_COUNT)
        self.parts = nn.ModuleList(
            build_stream((16, 32, 32), PART_SIZE, _STREAM_FEATURE_COUNT)
            for _ in range(2 if parts else 0)
        )
        widths = [_STREAM_FEATURE_COUNT] * (1 + len(self.parts))
        self.recogniser = Recognizer(
            widths, _FUSION_WIDTHS, _KEEP_PROBABILITIES, class_count, view_count
        )

    def forward(self, crops: Tensor) -> ModelOutput:
        face = standardize_crops(crops)
        stream_features = [self.face(face)]
        for stream, region in zip(self.parts, crop_eyes_and_mouth(face), strict=False):
            stream_features.append(stream(region))
        output: ModelOutput = self.recogniser(stream_features)
        return output


def create_mpcnn(
    class_count: int, view_count: int, _pretrained: bool, has_parts: bool = True
) -> Mpcnn:
    return Mpcnn(class_count, view_count, has_parts)


def crop_eyes_and_mouth(face: Tensor) -> tuple[Tensor, Tensor]:
    """Return the upper and lower third, inset so that they contain the brows and the lips."""
    region_height = FACE_SIZE // 3
    eyes, mouth = face[:, :, 16 : 16 + region_height], face[:, :, 122 : 122 + region_height]
    return resize_images(eyes, *PART_SIZE), resize_images(mouth, *PART_SIZE)


def split_batch(maps: Tensor) -> Sequence[Tensor]:
    """On a CPU, return chunks of `maps` that are small enough to be convolved in its cache."""
    chunk_size = max(1, _CHUNK_PIXEL_COUNT // maps[0, 0].numel())
    return torch.split(maps, chunk_size) if maps.is_cpu else [maps]


class _Stream(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        *layers, linear, activation = self
        convolve = nn.Sequential(*layers)
        maps = torch.cat([*map(convolve, split_batch(input))]) if self.training else convolve(input)
        features: Tensor = activation(linear(maps))
        return features


def build_stream(filter_counts: Sequence[int], size: tuple[int, int], width: int) -> nn.Sequential:
    """Return three blocks of 5x5 convolution and pooling, then Table I's steps 1 and 2."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise((1, *filter_counts)):
        # Pooling before the ReLU gives the same values for a quarter of the work.
        layers += [
            init_kaiming(WinogradConv2d(in_channels, out_channels)),
            nn.MaxPool2d(2),
            nn.ReLU(),
        ]
    flattened_size = filter_counts[-1] * (size[0] // STREAM_STRIDE) * (size[1] // STREAM_STRIDE)
    return _Stream(*layers, nn.Flatten(), init_kaiming(nn.Linear(flattened_size, width)), nn.ReLU())
