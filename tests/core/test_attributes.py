"""An output that is registered once reaches every interface."""

import inspect
import json
from dataclasses import fields

import numpy as np
import onnx
import pyarrow.parquet
import pytest
from onnx import parser
from support.builders import create_blank_image, paste_image, save_image, write_clip
from support.servers import run_test_server

import mien
from mien import tables
from mien.core.attributes import ATTRIBUTES, Attribute, register_attribute
from mien.core.batch import Predictions
from mien.core.geometry import CropSpec
from mien.inference.image_predictor import merge_flipped
from mien.inference.spec import SPEC_KEY, ModelSpec
from mien.pipeline.config import AnalysisConfig

# `redness` is the mean of red less blue, so it needs a color crop.
TOY_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
toy (uint8[N, 24, 24, 3] crops) => (float[N, 2] probabilities, float[N, 1] pose, float[N] redness)
<int64[2] axes = {1, 2}, float[3] difference = {0.004, 0, -0.004},
 float[3, 2] weights = {0.01, 0, 0, 0.01, 0, 0}, float[3, 1] zeros = {0, 0, 0}>
{
    pixels = Cast <to = 1> (crops)
    color = ReduceMean <keepdims = 0> (pixels, axes)
    redness = MatMul (color, difference)
    logits = MatMul (color, weights)
    probabilities = Softmax (logits)
    pose = MatMul (color, zeros)
}"""


@pytest.fixture
def toy_model(tmp_path):
    graph = parser.parse_model(TOY_GRAPH)
    spec = ModelSpec("toy", "toy", ("neutral", "blush"), (), CropSpec(24, 0.8, channels=3))
    onnx.helper.set_model_props(graph, {SPEC_KEY: spec.to_json()})
    onnx.save(graph, tmp_path / "toy.onnx")
    return tmp_path / "toy.onnx"


@pytest.fixture
def redness():
    register_attribute(
        Attribute("redness", "Red less blue.", value_range=(-1, 1), is_smoothed=True)
    )
    yield
    del ATTRIBUTES["redness"]


def test_registered_output_reaches_tables_summaries_and_http(
    command, portrait, read_csv, redness, tmp_path, toy_model
):
    analyzer = mien.Analyzer(toy_model)
    photo = save_image(tmp_path / "in/a.png", portrait)
    write_clip(tmp_path / "in/b.mp4", [portrait] * 3)
    (face,) = next(analyzer.analyze(photo)).faces
    expected = pytest.approx(face.redness, abs=1e-4)
    assert face.redness > 0.1
    assert face.raw_redness == face.redness

    for name in ("out.csv", "out.parquet"):
        assert command("analyze", "in", "--model", toy_model, "-o", name)[0] == 0
        photo_faces, video_faces = (r.faces for r in tables.read_table(tmp_path / name).recordings)
        assert photo_faces.measures["redness"][0] == expected
        assert video_faces.measures["redness"] == pytest.approx([face.redness] * 3, abs=0.02)
    row = read_csv(tmp_path / "out.csv")[0]
    assert list(row)[-3:] == ["error", "redness", "raw_redness"]
    assert float(row["redness"]) == expected
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["redness"][0].as_py() == expected
    assert tables.to_dataframe(analyzer.analyze(photo))["redness"][0] == expected

    assert command("summarize", "out.csv", "-o", "summary.csv")[0] == 0
    assert float(read_csv(tmp_path / "summary.csv")[0]["mean_redness"]) == expected

    with run_test_server(analyzer) as client:
        response = client.post("/api/analyze", content=photo.read_bytes())
        assert response.json()[0]["redness"] == expected
        assert "Red less blue." in json.dumps(client.get("/api/info").json()["outputs"])


def test_unregistered_output_is_named(toy_model):
    with pytest.raises(mien.ModelError, match="'redness' is unknown"):
        mien.Analyzer(toy_model)


def test_optional_output_that_the_model_lacks_is_refused(portrait):
    with pytest.raises(mien.UsageError, match="`landmarks` is set"):
        mien.Analyzer("dap").analyze(portrait, landmarks=True)


def test_flip_averaging_follows_each_attribute():
    original = {
        "yaw_deg": [30],
        "pitch_deg": [10],
        "roll_deg": [179],
        "face": [1],
        "pose": [[1, 0]],
    }
    flipped = {
        "yaw_deg": [-20],
        "pitch_deg": [20],
        "roll_deg": [179],
        "face": [0],
        "pose": [[0, 1]],
    }
    batches = (Predictions({k: np.array(v) for k, v in d.items()}) for d in (original, flipped))
    merged = {name: values.tolist() for name, values in merge_flipped(*batches).data.items()}
    assert merged == original | {"yaw_deg": [25], "pitch_deg": [15], "roll_deg": [180]}


def test_model_is_called_on_batches_across_tracks_and_sources(portrait, tmp_path, monkeypatch):
    analyzer, batch_sizes = mien.Analyzer(workers=1), []
    for name in ("predict", "predict_frames"):

        def record_batch(crops, *args, method=getattr(analyzer.model, name)):  # noqa: B008
            batch_sizes.append(len(crops))
            return method(crops, *args)

        monkeypatch.setattr(analyzer.model, name, record_batch)
    two_faces = paste_image(paste_image(create_blank_image(256, 512), portrait, 0), portrait, 256)
    list(analyzer.analyze([portrait] * 5 + [write_clip(tmp_path / "a.mp4", [two_faces] * 8)]))
    assert batch_sizes == [5, 16]


def test_analyze_takes_every_option_of_the_config_with_its_default():
    parameters = dict(inspect.signature(mien.analyze).parameters)
    assert parameters.pop("source")
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    assert defaults == {field.name: field.default for field in fields(AnalysisConfig)}
