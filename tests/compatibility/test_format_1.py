"""Files that a release wrote. Every later release must open them, so never regenerate them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import mien
from mien import tables
from mien.inference.model import Model
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.inference.segments import normalize_scores
from mien.models.transfer import load_network

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"
CLASSES = ("neutral", "grin", "Stirnrunzeln")


def test_stored_model_returns_recorded_probabilities():
    model = Model(FORMAT_1_DIRECTORY / "model.onnx")
    predictions = model.predict(np.arange(64, dtype=np.uint8).reshape(1, 8, 8))
    assert model.spec.classes == CLASSES
    assert model.spec.views_deg == (-45, 45)
    assert predictions.probabilities[0] == pytest.approx([0.34846, 0.44629, 0.20524], abs=1e-4)


def test_stored_model_runs_in_analyzer(portrait):
    (face,) = next(mien.Analyzer(FORMAT_1_DIRECTORY / "model.onnx").analyze(portrait)).faces
    assert face.intensity == pytest.approx(1 - face.probabilities["neutral"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_stored_table_loads_with_all_rows_and_run_record(suffix):
    table = tables.read_table(FORMAT_1_DIRECTORY / f"table.{suffix}")
    rows = [(row["source"], row["status"], row.get("frames")) for row in tables.summarize(table)]
    assert table.run.model.classes == CLASSES
    assert table.run.model.name == "tiny"
    assert table.run.statistics.face_count == 4
    assert [row[:2] for row in rows] == [
        ("broken.jpg", "unreadable"),
        ("clip.mp4", "ok"),
        ("photo.png", "ok"),
    ]
    assert [row[2] for row in rows[1:]] == [3, 1]


def test_temporal_model_without_lcn_kernel_loads_for_training(portrait, tmp_path):
    onnx_model = onnx.load(PRETRAINED_MODELS["dap"])
    (lcn_kernel,) = (tensor for tensor in onnx_model.graph.initializer if "surround" in tensor.name)
    # Renamed, the kernel is not loaded as a weight. Zeroed, it has no effect in the graph.
    for node in onnx_model.graph.node:
        node.input[:] = ["none" if name == lcn_kernel.name else name for name in node.input]
    lcn_kernel.name, lcn_kernel.raw_data = "none", bytes(len(lcn_kernel.raw_data))
    onnx.save(onnx_model, tmp_path / "old.onnx")
    model, crop = Model(tmp_path / "old.onnx"), portrait[60:188:2, 64:192:2, 1]
    with torch.no_grad():
        scores = load_network(model)(torch.tensor(crop).expand(1, 7, -1, -1))[0].numpy()
    assert normalize_scores(scores) == pytest.approx(
        model.predict(crop[None]).probabilities, abs=1e-4
    )
