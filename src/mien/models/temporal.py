"""A small convolutional network over time, on the per-frame features of a frozen image model."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.inference.spec import TemporalConfig

_ENCODING_SIZE = 48
_HIDDEN_SIZE = 96
_MAX_KERNEL_FRAMES = 5
_INITIAL_REFERENCE_GAIN = 0.7
_MAX_ATTENTION_LOGIT = 15.0
_DROPOUT_RATE = 0.5
_MIN_FEATURE_STD = 1e-3


class TemporalNetwork(nn.Module):
    """`encode_frames` runs once for each frame, and `score_segments` on resampled encodings.

    Attention pools a segment into a reference: the face at rest, if the segment shows it. The
    central frames are classified by their difference from that reference, which removes most of
    what is particular to the person and the view.

    Attributes:
        backbone: The serialized image model whose features it reads. Its export includes that.
    """

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(
        self, class_count: int, config: TemporalConfig, feature_count: int, backbone: bytes
    ) -> None:
        super().__init__()
        self.frame_count, self.backbone = config.frame_count, backbone
        self.register_buffer("feature_mean", torch.zeros(feature_count))
        self.register_buffer("feature_std", torch.ones(feature_count))
        # One mask for all frames of a sequence, so that dropout does not look like motion.
        self.dropout = nn.Dropout1d(_DROPOUT_RATE)
        self.encoder = nn.Linear(feature_count, _ENCODING_SIZE)
        self.attention = nn.Conv1d(_ENCODING_SIZE, 1, 1)
        self.reference_gain = nn.Parameter(torch.tensor([_INITIAL_REFERENCE_GAIN]))
        kernel_frames = min(_MAX_KERNEL_FRAMES, config.frame_count)
        self.convolution = nn.Conv1d(_ENCODING_SIZE, _HIDDEN_SIZE, kernel_frames)
        self.output = nn.Conv1d(_HIDDEN_SIZE, class_count, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return (batch, segments, classes) probabilities for (batch, time, features) input."""
        with torch.autocast(features.device.type, enabled=False):
            return self.score_segments(self.encode_frames(features))

    def fit_standardization(self, features: Tensor) -> None:
        """Standardize the input with the statistics of (frames, features) `features`."""
        self.feature_mean.copy_(features.mean(0))
        self.feature_std.copy_(features.std(0, correction=0).clamp(_MIN_FEATURE_STD))

    def encode_frames(self, features: Tensor) -> Tensor:
        standardized = (features - self.feature_mean) / self.feature_std
        if self.training:
            standardized = self.dropout(standardized.mT).mT
        encodings: Tensor = self.encoder(standardized)
        return encodings

    def score_static_frames(self, encodings: Tensor) -> Tensor:
        """Return (faces, classes) probabilities, each for a segment that repeats one encoding."""
        return self.score_segments(encodings[:, None].repeat(1, self.frame_count, 1))[:, 0]

    def score_segments(self, encodings: Tensor) -> Tensor:
        """Return (batch, segments, classes) probabilities for (batch, time, size) encodings."""
        frames = encodings.transpose(1, 2)
        weights = self.attention(frames).clamp(-_MAX_ATTENTION_LOGIT, _MAX_ATTENTION_LOGIT).exp()
        pool = partial(functional.avg_pool1d, kernel_size=self.frame_count, stride=1)
        references = self.reference_gain * pool(weights * frames) / pool(weights)
        margin = (self.frame_count - self.convolution.kernel_size[0]) // 2
        # By linearity, this convolves each segment's frames minus that segment's reference.
        hidden = self.convolution(frames[:, :, margin : -margin or None])
        hidden = hidden - self.convolution.weight.sum(2) @ references
        logits: Tensor = self.output(hidden.relu())
        return logits.transpose(1, 2).softmax(2)
