"""The pretrained network: MPCNN's design on a MobileNetV3 backbone."""

from copy import deepcopy
from dataclasses import replace
from itertools import takewhile

import timm
import torch
from timm.layers.drop import DropPath
from torch import Tensor, nn
from torch.nn import functional

from mien.models.fusion import ModelOutput, Recognizer
from mien.models.preprocessing import resize_images, standardize_crops
from mien.results import PARTS

BACKBONE_NAME = "mobilenetv3_large_100.ra_in1k"
_BACKBONE_INPUT_SIZE = 96
_SHARED_STAGE_COUNT = 3
_STREAM_WIDTHS = (256, 96, 96)
_DROP_PATH_RATE = 0.1


class Compact(nn.Module):
    """Three streams that share the backbone's first stages, so eyes and mouth cost little.

    The face stream runs through the rest of the backbone. The eye and mouth streams take the upper
    and lower half of the shared 12x12 feature map, each through a copy of the next two blocks.

    A separate head on that map, `locator`, predicts landmarks and the face score. Fine-tuning
    freezes it and the shared stages, so that user data cannot degrade face tracking.

    Attribute names and `nn.Sequential` indices are the weight names in model files.
    """

    def __init__(self, class_count: int, view_count: int, pretrained: bool) -> None:
        super().__init__()
        backbone = timm.create_model(BACKBONE_NAME, pretrained=pretrained, in_chans=1)
        stages = [list(stage.children()) for stage in backbone.get_submodule("blocks").children()]
        shared_blocks = [block for stage in stages[:_SHARED_STAGE_COUNT] for block in stage]
        stream_blocks = [block for stage in stages[_SHARED_STAGE_COUNT:] for block in stage]
        stem = [backbone.get_submodule(name) for name in ("conv_stem", "bn1")]
        self.shared = nn.Sequential(*stem, *shared_blocks)
        self.face = nn.Sequential(
            *stream_blocks, nn.AdaptiveAvgPool2d(1), *_build_projection(960, 256)
        )
        self.eyes = nn.Sequential(*deepcopy(stream_blocks[:2]), *_build_projection(80 * 3 * 6, 96))
        self.mouth = nn.Sequential(*deepcopy(stream_blocks[:2]), *_build_projection(80 * 3 * 6, 96))
        self.locator: nn.Module | None = nn.Sequential(
            *deepcopy(stream_blocks[:2]),
            *_build_projection(80 * 6 * 6, 128),
            nn.Linear(128, 2 * len(PARTS) + 1),
        )
        self.intensity = nn.Linear(sum(_STREAM_WIDTHS), 1)
        self.recogniser = _build_recognizer(_STREAM_WIDTHS, class_count, view_count)

    def extract_features(self, crops: Tensor) -> Tensor:
        """Return the shared (batch, 40, rows, columns) feature map of uint8 `crops`."""
        size = _BACKBONE_INPUT_SIZE
        features: Tensor = self.shared(resize_images(standardize_crops(crops), size, size))
        return features

    def encode_streams(self, features: Tensor) -> list[Tensor]:
        """Return the vectors of the face, eye and mouth streams."""
        upper, lower = features.chunk(2, 2)
        return [self.face(features), self.eyes(upper), self.mouth(lower)]

    def forward(self, crops: Tensor) -> ModelOutput:
        shared = self.extract_features(crops)
        stream_features = self.encode_streams(shared)
        output: ModelOutput = self.recogniser(stream_features)
        auxiliary = {}
        if self.locator is not None:
            located = self.locator(shared).float()
            auxiliary = {"parts": located[:, 1:].unflatten(1, (-1, 2)) / 4, "face": located[:, 0]}
        auxiliary["intensity"] = self.intensity(torch.cat(stream_features, 1)).float()[:, 0]
        return replace(output, auxiliary=auxiliary)


class Detailed(Compact):
    """`Compact` on unscaled crops of 128 pixels or more, which resolve wrinkles.

    Its layers have the same shapes. It has no landmark head, since its shared layers must adapt to
    the finer detail. Training drops its residual blocks at random (stochastic depth, Huang et al.).
    """

    def __init__(self, class_count: int, view_count: int, pretrained: bool) -> None:
        super().__init__(class_count, view_count, pretrained)
        self.locator = None
        self.eyes[2], self.mouth[2] = _PartPooling(), _PartPooling()
        for block in list(self.modules()):
            if getattr(block, "has_skip", False):
                block.drop_path = DropPath(_DROP_PATH_RATE)

    def extract_features(self, crops: Tensor) -> Tensor:
        """Frozen first layers take one image at a time, so that their maps stay in the cache."""
        maps = standardize_crops(crops)
        layers: nn.Module = self.shared
        if self.training and maps.is_cpu:
            frozen = list(takewhile(lambda layer: not layer.training, self.shared))
            maps = torch.cat([nn.Sequential(*frozen)(image) for image in torch.split(maps, 1)])
            layers = self.shared[len(frozen) :]
        features: Tensor = layers(maps)
        return features


class _PartPooling(nn.Module):
    """Averages overlapping windows, so that a map of any size gives `Compact`'s 3x6 cells."""

    def forward(self, maps: Tensor) -> Tensor:
        row_count, column_count = map(int, maps.shape[2:])
        return functional.avg_pool2d(maps, (row_count - 2, column_count - 5), 1).flatten(1)


class CompactClassifier(Compact):
    """`Compact` without its auxiliary heads, for ablations. `has_parts` keeps eyes and mouth."""

    def __init__(
        self, class_count: int, view_count: int, pretrained: bool, has_parts: bool = True
    ) -> None:
        super().__init__(class_count, view_count, pretrained)
        self._has_parts = has_parts
        del self.locator, self.intensity
        if not has_parts:
            del self.eyes, self.mouth
            self.recogniser = _build_recognizer(_STREAM_WIDTHS[:1], class_count, view_count)

    def forward(self, crops: Tensor) -> ModelOutput:
        features = self.extract_features(crops)
        vectors = self.encode_streams(features) if self._has_parts else [self.face(features)]
        output: ModelOutput = self.recogniser(vectors)
        return output


def _build_recognizer(widths: tuple[int, ...], class_count: int, view_count: int) -> Recognizer:
    return Recognizer(widths, (256, 256), (0.9, 0.9), class_count, view_count, "related")


def _build_projection(in_features: int, out_features: int) -> list[nn.Module]:
    return [
        nn.Flatten(),
        nn.Linear(in_features, out_features, bias=False),
        nn.BatchNorm1d(out_features),
        nn.ReLU(),
    ]
