"""Baselines for MPCNN, with one stream and no pose head."""

import timm
from torch import Tensor, nn

from mien.models.fusion import ModelOutput, PoseAwareClassifier
from mien.models.mpcnn import build_stream
from mien.models.preprocessing import standardize_crops

BASELINE_INPUT_SIZE = 224


class BaselineCnn(nn.Module):
    """The paper's baseline: 32, 64 and 128 filters of 5x5, then two fully connected layers."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.face = build_stream((32, 64, 128), (BASELINE_INPUT_SIZE, BASELINE_INPUT_SIZE), 256)
        self.heads = PoseAwareClassifier(256, class_count, view_count=1)

    def forward(self, crops: Tensor) -> ModelOutput:
        output: ModelOutput = self.heads(self.face(standardize_crops(crops)))
        return output


class TimmClassifier(nn.Module):
    """Any timm model, with grayscale input and a new classifier."""

    def __init__(self, name: str, class_count: int, pretrained: bool) -> None:
        super().__init__()
        self.trunk = timm.create_model(
            name, pretrained=pretrained, in_chans=1, num_classes=class_count
        )

    def forward(self, crops: Tensor) -> ModelOutput:
        logits = self.trunk(standardize_crops(crops))
        return ModelOutput(logits[:, None], logits[:, :1] * 0)


def create_baseline_cnn(class_count: int, _view_count: int, _pretrained: bool) -> BaselineCnn:
    return BaselineCnn(class_count)


def create_timm_classifier(
    class_count: int, _view_count: int, pretrained: bool, name: str, has_weights: bool
) -> TimmClassifier:
    return TimmClassifier(name, class_count, pretrained and has_weights)
