"""Stored models hold weights by their PyTorch names, so fine-tuning them needs those names."""

import json

import pytest
from snapshots import assert_names_preserved

from mien.inference.spec import ModelSpec
from mien.models.registry import create_network

IMAGE_ARCHITECTURES = (
    *("compact", "detailed", "mpcnn", "mpcnn-no-pose", "mpcnn-face-only", "cnn", "resnet18"),
)
TEMPORAL_ARCHITECTURES = ("dap", "dap-softmax", "dap-rigid", "3dcnn")
ARCHITECTURES_WITH_POSE = ("compact", "detailed", "mpcnn", "mpcnn-face-only")
# Used only in training, and never exported.
UNSTORED_NAMES = {"channel_heads", "num_batches_tracked"}
TEMPORAL_CONFIG = {
    "frames": 7,
    "rate_hz": 12.5,
    "filters": 2,
    "window": 3,
    "neutral": 0,
    "anchors": [[index / 24 - 0.25] * 2 for index in range(13)],
}


@pytest.mark.parametrize("architecture", IMAGE_ARCHITECTURES + TEMPORAL_ARCHITECTURES)
def test_weight_names_and_shapes_are_preserved(architecture):
    document = {
        "format_version": 1,
        "name": "test",
        "architecture": architecture,
        "classes": list("abcdefg"),
        "views_deg": [-90, -45, 0, 45, 90] if architecture in ARCHITECTURES_WITH_POSE else [],
        "crop": {"size": 64, "scale": 0.8},
        "training_data": [],
        "normalisation": "per_crop",
        "motion": TEMPORAL_CONFIG if architecture in TEMPORAL_ARCHITECTURES else None,
    }
    network = create_network(ModelSpec.from_json(json.dumps(document), "test"), pretrained=False)
    entries = (
        f"{name} {list(tensor.shape)}"
        for name, tensor in network.state_dict().items()
        if UNSTORED_NAMES.isdisjoint(name.split("."))
    )
    assert_names_preserved(f"weights.{architecture}", entries)
