"""The default network: `Compact` plus branches for geometry, action units and identity."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.models.compact import Compact
from mien.models.fusion import ModelOutput, PoseAwareClassifier

_UPPER_UNITS = (1, 2, 4, 5, 6, 7, 9, 43)
_LOWER_UNITS = (10, 12, 14, 15, 17, 18, 20, 22, 24, 25, 26, 28)
ACTION_UNITS = tuple(f"au{number:02}" for number in sorted(_UPPER_UNITS + _LOWER_UNITS))
LANDMARK_COUNT = 68
EMBEDDING_SIZE = 128
# The index, among the 68 landmarks, of each of 3DCNN-DAP's 13 parts.
PART_INDICES = (17, 21, 22, 26, 36, 39, 42, 45, 30, 48, 54, 51, 57)
# The modules that fine-tuning to other classes must freeze.
ATTRIBUTE_MODULES = ("shared", "geometry", "action_units", "identity")

# The position of the face score in the output layer of `GeometryBranch`.
FACE_LOGIT_INDEX = 4

_BRANCH_BLOCK_COUNT = 4
_BRANCH_CHANNELS = 80
_GEOMETRY_HIDDEN_SIZE = 192
_UNIT_HIDDEN_SIZE = 128
_UNIT_CLASSIFIER_SIZE = 64
# These scales keep the linear layer's outputs near unit variance.
_ANGLE_SCALE_DEG = 30.0
_LANDMARK_SCALE = 0.1


class Geometry(NamedTuple):
    """The output of `GeometryBranch`.

    Attributes:
        roll_vector: (batch, 2), proportional to the cosine and sine of the roll.
        landmarks: (batch, 68, 2) fractions of the crop's side, from its center.
        occlusion_logits: (batch, 2), for the eyes and the mouth.
    """

    yaw_deg: Tensor
    pitch_deg: Tensor
    roll_vector: Tensor
    landmarks: Tensor
    face_logits: Tensor
    occlusion_logits: Tensor


class GeometryBranch(nn.Module):
    """Head pose, landmarks, occlusion and the face score, at any in-plane rotation."""

    def __init__(self, blocks: nn.Module) -> None:
        super().__init__()
        self.stream = _build_stream(blocks, 6 * 6, _GEOMETRY_HIDDEN_SIZE, 7 + 2 * LANDMARK_COUNT)

    def forward(self, features: Tensor) -> Geometry:
        outputs = self.stream(features).float()
        roll_vector = outputs[:, 2:4]
        # Landmarks are regressed in the upright face's frame and then rotated by the roll, so one
        # linear layer serves every rotation.
        cos, sin = functional.normalize(roll_vector.detach(), dim=1).chunk(2, dim=1)
        x, y = (_LANDMARK_SCALE * outputs[:, 7:]).split(LANDMARK_COUNT, dim=1)
        landmarks = torch.stack([cos * x - sin * y, sin * x + cos * y], dim=2)
        yaw_deg, pitch_deg = _ANGLE_SCALE_DEG * outputs[:, 0], _ANGLE_SCALE_DEG * outputs[:, 1]
        face_logits, occlusion_logits = outputs[:, FACE_LOGIT_INDEX], outputs[:, 5:7]
        return Geometry(yaw_deg, pitch_deg, roll_vector, landmarks, face_logits, occlusion_logits)


class ActionUnitBranch(nn.Module):
    """Returns (batch, 20) logits in the order of `ACTION_UNITS`.

    Like MPCNN's eye and mouth channels, its two streams each read one half of the feature map. A
    brow unit therefore cannot be inferred from a correlated mouth shape.
    """

    def __init__(self, blocks: nn.Module) -> None:
        super().__init__()
        self.upper = _build_stream(blocks, 3 * 6, _UNIT_HIDDEN_SIZE, len(_UPPER_UNITS))
        self.lower = _build_stream(blocks, 3 * 6, _UNIT_HIDDEN_SIZE, len(_LOWER_UNITS))

    def forward(self, features: Tensor) -> Tensor:
        upper_features, lower_features = features.chunk(2, 2)
        upper, lower = self.upper(upper_features), self.lower(lower_features)
        # au43 is the last upper-face unit, and the last of all.
        return torch.cat([upper[:, :-1], lower, upper[:, -1:]], 1).float()


class UnitClassifier(nn.Module):
    """Class and intensity logits from the action units and the pitch, to add to the streams'.

    It sees no pixels, so its errors differ from theirs. A lowered head looks like a frown, and the
    pitch lets it discount that.
    """

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * len(ACTION_UNITS) + 1, _UNIT_CLASSIFIER_SIZE)
        self.heads = PoseAwareClassifier(_UNIT_CLASSIFIER_SIZE, class_count, view_count=1)
        self.intensity = nn.Linear(_UNIT_CLASSIFIER_SIZE, 1, bias=False)
        for weights in (*self.heads.parameters(), self.intensity.weight):
            nn.init.zeros_(weights)

    def forward(self, unit_logits: Tensor, pitch_deg: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, 1, classes) and (batch,) logits."""
        pitch = 2 * pitch_deg[:, None] / _ANGLE_SCALE_DEG
        inputs = torch.cat([(unit_logits / 4).tanh(), 2 * unit_logits.sigmoid(), pitch], 1)
        hidden = self.hidden(inputs).relu()
        return self.heads(hidden).branches, self.intensity(hidden).float()[:, 0]


class IdentityBranch(nn.Module):
    """Returns (batch, 128) unit vectors whose dot product is higher for the same person.

    The left and right halves of its feature map are summed, so that both profiles are alike.
    """

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = deepcopy(block)
        self.projection = nn.Linear(_BRANCH_CHANNELS * 6 * 3, EMBEDDING_SIZE)

    def describe_faces(self, features: Tensor) -> Tensor:
        """Return the input of `projection`."""
        left, right = self.block(features).chunk(2, 3)
        descriptors: Tensor = (left + right.flip(3)).flatten(1)
        return descriptors

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(self.projection(self.describe_faces(features)).float(), dim=1)


class Multitask(Compact):
    """The expression streams of `Compact`, with three more branches on its shared stages.

    The branches share no other weights with the expression streams, so fine-tuning with
    `ATTRIBUTE_MODULES` frozen leaves their outputs unchanged. Loading the default model's
    weights narrows its layers: see `mien.models.resizing`.
    """

    def __init__(self, class_count: int, view_count: int, pretrained: bool) -> None:
        super().__init__(class_count, view_count, pretrained)
        self.locator = None
        self.reset_branches()
        self.unit_classifier = UnitClassifier(class_count)

    def reset_branches(self) -> None:
        """Initialize each attribute branch from the first blocks of the face stream."""
        blocks = self.face[:_BRANCH_BLOCK_COUNT]
        self.geometry = GeometryBranch(blocks)
        self.action_units = ActionUnitBranch(blocks)
        self.identity = IdentityBranch(blocks[0])

    def classify_features(self, features: Tensor) -> ModelOutput:
        """Return the output of the expression streams alone."""
        vectors = self.encode_streams(features)
        scores: ModelOutput = self.recogniser(vectors)
        intensity = self.intensity(torch.cat(vectors, 1)).float()[:, 0]
        return replace(scores, auxiliary={"intensity": intensity})

    def run_branches(self, features: Tensor) -> tuple[ModelOutput, Geometry, Tensor]:
        """Return the classes and intensity, the geometry, and the action units' logits."""
        scores, geometry = self.classify_features(features), self.geometry(features)
        unit_logits = self.action_units(features)
        class_logits, intensity = self.unit_classifier(unit_logits, geometry.pitch_deg)
        auxiliary = {"intensity": scores.auxiliary["intensity"] + intensity}
        scores = replace(scores, branches=scores.branches + class_logits, auxiliary=auxiliary)
        return scores, geometry, unit_logits

    def forward(self, crops: Tensor) -> ModelOutput:
        """Return the outputs that fine-tuning trains."""
        return self.run_branches(self.extract_features(crops))[0]

    def compute_outputs(self, crops: Tensor) -> dict[str, Tensor]:
        """Return every output of the exported graph, by name."""
        features = self.extract_features(crops)
        scores, geometry, unit_logits = self.run_branches(features)
        cos, sin = geometry.roll_vector.unbind(1)
        return {
            "probabilities": scores.compute_probabilities(),
            "pose": scores.pose.softmax(1),
            "parts": geometry.landmarks[:, list(PART_INDICES)],
            "face": geometry.face_logits.sigmoid(),
            "intensity": scores.auxiliary["intensity"].sigmoid(),
            "yaw_deg": geometry.yaw_deg,
            "pitch_deg": geometry.pitch_deg,
            "roll_deg": torch.atan2(sin, cos) * (180 / torch.pi),
            "action_units": unit_logits.sigmoid(),
            "landmarks": geometry.landmarks,
            "occlusion": geometry.occlusion_logits.sigmoid(),
            "embedding": self.identity(features),
        }


def _build_stream(
    blocks: nn.Module, cell_count: int, hidden_size: int, output_size: int
) -> nn.Sequential:
    return nn.Sequential(
        deepcopy(blocks),
        nn.Flatten(),
        nn.Linear(_BRANCH_CHANNELS * cell_count, hidden_size, bias=False),
        nn.BatchNorm1d(hidden_size),
        nn.ReLU(),
        nn.Linear(hidden_size, output_size),
    )
