import io
from copy import replace
from itertools import count

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support.builders import create_blank_image, load_astronaut, load_hopper, save_image, write_clip

import mien
from mien.explanation.activations import trace_streams
from mien.explanation.figures import explain, explain_model
from mien.explanation.part_maps import compute_class_part_maps, get_part_layout, project_filters
from mien.explanation.track_window import select_track_window
from mien.inference.model import Model
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.inference.spec import SPEC_KEY, ModelSpec, TemporalConfig
from mien.models.mpcnn import FACE_SIZE, Mpcnn
from mien.models.registry import CLIP_CROP, create_network, get_architecture
from mien.models.transfer import load_network

ANCHORS = tuple((0.04 * (part - 6), 0.1 * (part % 3 - 1)) for part in range(13))
SPEC = ModelSpec(
    "untrained",
    "dap",
    ("neutral", "a", "b"),
    (),
    CLIP_CROP,
    temporal=TemporalConfig(anchors=ANCHORS),
)


def build_untrained_network():
    torch.manual_seed(0)
    return create_network(SPEC, pretrained=False).eval()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    frames = [load_astronaut()] * 8 + [create_blank_image()] * 15 + [load_astronaut()] * 4
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", frames)


def generate_observations(tracks, until_s=None):
    """Yield observations at 10 fps. `tracks` maps each track id to its first and last time."""
    for step in count() if until_s is None else range(10 * until_s):
        for track, (first_s, last_s) in tracks.items():
            if first_s <= step / 10 <= last_s:
                yield step / 10, track, np.full((2, 2), track, np.uint8)


def test_weighted_branches_match_analyzer_probabilities(analyzer):
    ((_, _, crop),) = analyzer.iter_crops(load_astronaut())
    activations = trace_streams(load_network(analyzer.model), crop, "compact", flip_tta=True)
    (face,) = next(analyzer.analyze(load_astronaut())).faces
    assert activations.pose @ activations.branch_probabilities == pytest.approx(
        [*face.probabilities.values()], abs=1e-3
    )
    assert activations.pose == pytest.approx(
        analyzer.model.predict(crop[None]).data["pose"][0], abs=1e-3
    )
    face_stream, eyes, mouth = activations.streams
    assert np.array_equal(np.vstack([eyes.image, mouth.image]), face_stream.image)
    halves = [stream.layers["Shared, last block"] for stream in (eyes, mouth)]
    assert np.array_equal(np.concatenate(halves, 1), face_stream.layers["Shared, last block"])


@pytest.mark.parametrize(
    ("architecture", "expected_names"),
    [("compact-no-pose", ["Face", "Eyes", "Mouth"]), ("compact-face-only", ["Face"])],
)
def test_ablated_compact_networks_show_their_streams(architecture, expected_names):
    network = get_architecture(architecture).call_factory(3, 1, False).eval()
    streams = trace_streams(network, np.zeros((64, 64), np.uint8), architecture).streams
    assert [stream.name for stream in streams] == expected_names


def test_mpcnn_streams_show_eye_and_mouth_regions():
    torch.manual_seed(0)
    crop = np.linspace(0, 255, FACE_SIZE).astype(np.uint8)[:, None].repeat(FACE_SIZE, 1)
    _, eyes, mouth = trace_streams(Mpcnn(3, 2).eval(), crop, "mpcnn").streams
    assert eyes.image.max() < 0 < mouth.image.min()
    shapes = [maps.shape for maps in mouth.layers.values()]
    assert shapes == [(16, 20, 70), (32, 10, 35), (32, 5, 17)]


def test_part_maps_group_by_class_and_cost_is_minimal_at_anchor():
    network = build_untrained_network()
    with torch.no_grad():
        network.convolutions.bias[:, 2:4] = 100
    segment = np.random.default_rng(0).integers(0, 255, (7, 64, 64), np.uint8)
    s4, d5 = compute_class_part_maps(network, segment, 3)
    assert s4.shape == (3, 13, 10, 10)
    assert s4[1].min() > 50 > s4[[0, 2]].max()
    peak_cells = np.column_stack(np.unravel_index((d5 - s4)[0].reshape(13, -1).argmax(1), (10, 10)))
    assert np.abs(peak_cells[:, ::-1] - get_part_layout(network).anchors).max() <= 0.501


def test_projected_filter_equals_gradient_of_linearized_network():
    network = build_untrained_network()
    layers = network.convolutions
    pixels = torch.zeros(1, 1, 5, 26, 26, requires_grad=True)
    c1 = torch.nn.functional.conv3d(pixels, layers.generic.weight[:, None])
    s2 = torch.nn.functional.avg_pool3d(c1, (1, 2, 2))
    (s2 * layers.get_filters()[9, 4:6].mean(0)).sum().backward()
    image = project_filters(network, 3)[2, 9]
    assert image == pytest.approx(4 * pixels.grad[0, 0, 2].numpy(), abs=1e-5)


def test_track_window_is_bounded_for_unbounded_input():
    tracks = {0: (5, 8), 1: (6, np.inf), 2: (100, 110)}
    window = select_track_window(generate_observations(tracks), "clip", None, None)
    assert (window.track, window.other_tracks, *window.times_s[[0, -1]]) == (1, [0], 6, 35)
    assert (window.crops == 1).all()
    assert select_track_window(generate_observations(tracks), "clip", 2, None).times_s[
        [0, -1]
    ].tolist() == [100, 110]
    assert select_track_window(generate_observations(tracks), "clip", None, 60).times_s[
        [0, -1]
    ].tolist() == [45, 75]
    assert (
        select_track_window(
            generate_observations({0: (0, 9), 1: (11, 12)}, 20), "clip", None, 11.5
        ).track
        == 1
    )
    with pytest.raises(mien.UsageError, match="no track 0 at 9 s"):
        select_track_window(generate_observations(tracks), "clip", 0, 9)


def test_image_figure_shows_selected_track(analyzer):
    two_faces = np.hstack([load_astronaut(), load_hopper()])
    face = next(analyzer.analyze(two_faces)).faces[1]
    figure = explain(two_faces, track=1)
    assert f"track 1: {face.expression} {face.confidence:.0%}" in figure.get_suptitle()
    streams, branch_probabilities = figure.subfigs
    assert [axes.get_title() for axes in streams.axes[::4]] == ["Face", "Eyes", "Mouth"]
    weighted_sum = [bars[-1].get_width() for bars in branch_probabilities.axes[1].containers]
    assert weighted_sum == pytest.approx([*face.probabilities.values()], abs=1e-3)


@pytest.mark.parametrize("model", ["dap", "mien"])
def test_video_curve_matches_raw_intensity(video, model):
    figure = explain(video, model)
    *_, curve, marker = figure.subfigs[0].axes[0].lines
    plotted = {time_s: value for time_s, value in curve.get_xydata() if not np.isnan(value)}
    results = mien.Analyzer(model).analyze(video)
    table = {r.time_s: f.raw_intensity for r in results for f in r.faces if f.track == 0}
    assert len(table) >= 8
    assert [plotted[time_s] for time_s in table] == pytest.approx([*table.values()], abs=1e-3)
    assert marker.get_xdata()[0] == max(plotted, key=plotted.get)


def test_names_are_not_parsed_as_mathtext(tmp_path):
    spec, graph, dap = (
        Model("dap").spec,
        onnx.load(PRETRAINED_MODELS["dap"]),
        tmp_path / "renamed.onnx",
    )
    classes = tuple(rf"_$\{name}{{$" for name in spec.classes)
    onnx.helper.set_model_props(graph, {SPEC_KEY: replace(spec, classes=classes).to_json()})
    onnx.save(graph, dap)
    photo = save_image(tmp_path / "$^{$.png", load_astronaut())
    for figure in (explain(photo, dap), explain_model(dap)):
        figure.savefig(io.BytesIO(), dpi=20)
    labels = figure.subfigs[1].axes[0].get_yticklabels()
    assert tuple(label.get_text() for label in labels) == classes


def test_explain_command_writes_image_video_and_model_figures(command, video, tmp_path):
    save_image(tmp_path / "photo.jpg", load_astronaut())
    for name, args in {"a": ["photo.jpg"], "b": [video, "--time", 0.1], "c": ["dap"]}.items():
        assert command("explain", *args, "-o", f"{name}.png")[:2] == (0, f"Figure: {name}.png\n")
        with Image.open(tmp_path / f"{name}.png") as image:
            assert image.width > 1000
            assert np.asarray(image).std() > 20
    assert "Model dap" in explain(video).get_suptitle()


def test_truncated_video_is_explained_and_reported(command, tmp_path):
    path = write_clip(tmp_path / "cut.mkv", [load_astronaut()] * 20, codec="ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, stderr = command("explain", path, "--model", "mien", "-o", "out.png")
    assert status == 1, stderr
    assert "cut short" in stderr
    assert (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("args", "expected_status", "expected_message"),
    [
        (["wall.png"], 1, "no face was found; for a pre-cropped face, set --cropped"),
        (["empty.mp4"], 1, "is empty"),
        (["missing.png"], 2, "no such file"),
        (["."], 2, "not a directory"),
        (["face.png", "--track", 3], 2, "no track 3. Tracks seen: 0."),
        (["face.png", "--time", 1], 2, "is a still image"),
        (["face.png", "-o", "wall.png"], 2, "exists"),
        (["face.png", "-o", "face.png", "--force"], 2, "one of the inputs"),
        (["face.png", "-o", "out.txt"], 2, "must end in"),
        (["--model", "mien"], 2, "no anchors"),
        ([], 2, "Name a photo"),
    ],
)
def test_explain_command_reports_invalid_input(
    command, tmp_path, args, expected_status, expected_message
):
    save_image(tmp_path / "face.png", load_astronaut())
    save_image(tmp_path / "wall.png", create_blank_image())
    (tmp_path / "empty.mp4").touch()
    actual_status, _, stderr = command("explain", "-o", "out.png", *args)
    assert expected_message in stderr
    assert actual_status == expected_status
    assert not list(tmp_path.glob("*out*"))
