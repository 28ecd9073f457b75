import numpy as np
import onnx
import pytest

from mien.inference import graph_cache
from mien.inference.model import Model
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.inference.rewriting import add_row_loop, add_row_selection
from mien.inference.session import create_session

YUNET_PATH = PRETRAINED_MODELS["mien"].with_name("yunet.onnx")


def test_selected_embeddings_equal_those_of_the_unchanged_graph(analyzer):
    model = analyzer.model
    crops = np.random.default_rng(0).integers(0, 256, (3, *model.spec.crop.shape), np.uint8)
    graph = model.path.read_bytes()
    assert add_row_selection(graph, "embedding", "rows") != graph
    embeddings, units = create_session(graph, model.path).run(
        ["embedding", "action_units"], {"crops": crops}
    )
    for mask in np.array([[False, True, True], [False] * 3, [True] * 3]):
        outputs = model.predict_frames(crops, mask).data
        assert outputs["embedding"] == pytest.approx(embeddings * mask[:, None], abs=1e-5)
        assert outputs["action_units"] == pytest.approx(units, abs=1e-5)


@pytest.mark.parametrize("output_name", ["intensity", "absent"])
def test_output_without_a_convolutional_branch_is_not_rewritten(analyzer, output_name):
    graph = analyzer.model.path.read_bytes()
    assert add_row_selection(graph, output_name, "rows") == graph


@pytest.mark.parametrize("crop_count", [1, 5])
def test_row_loop_changes_no_output(analyzer, crop_count):
    path, shape = analyzer.model.path, analyzer.model.spec.crop.shape
    graphs = path.read_bytes(), add_row_loop(path.read_bytes())
    inputs = {"crops": np.random.default_rng(0).integers(0, 256, (crop_count, *shape), np.uint8)}
    expected, actual = (create_session(graph, path).run(None, inputs) for graph in graphs)
    for expected_values, actual_values in zip(expected, actual, strict=True):
        assert actual_values == pytest.approx(expected_values, abs=1e-3)
    assert add_row_loop(YUNET_PATH.read_bytes()) == YUNET_PATH.read_bytes()


def test_default_model_gets_both_rewrites(monkeypatch, tmp_path):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path))
    Model()
    (path,) = tmp_path.rglob("graph.onnx")
    graph = onnx.load(path, load_external_data=False).graph
    assert [value.name for value in graph.input] == ["crops", "embedding_rows"]
    assert [node.op_type for node in graph.node if node.name.startswith("/shared/")] == []
    assert "Scan" in {node.op_type for node in graph.node}


@pytest.fixture
def load_session(monkeypatch, tmp_path):
    """Return a function that loads a small graph, and returns whether it was in the cache."""
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    graph, inputs = YUNET_PATH.read_bytes(), {"rgb": np.full((32, 32, 3), 99, np.uint8)}
    expected = create_session(graph, YUNET_PATH).run(None, inputs)[0]

    def load_and_check(key="digest"):
        paths = []

        def create(path):
            paths.append(path)
            return create_session(graph, YUNET_PATH, optimized_path=path)

        assert (graph_cache.load_cached_session(key, create).run(None, inputs)[0] == expected).all()
        return not paths

    return load_and_check


@pytest.mark.parametrize("file_name", ["graph.onnx", "weights.bin"])
def test_truncated_cache_entry_is_replaced(load_session, tmp_path, file_name):
    assert [load_session(), load_session()] == [False, True]
    (path,) = tmp_path.rglob(file_name)
    path.write_bytes(path.read_bytes()[:1000])
    assert [load_session(), load_session()] == [False, True]


def test_model_loads_without_a_writable_cache(load_session, tmp_path):
    (tmp_path / "cache").touch()
    assert [load_session(), load_session()] == [False, False]


def test_cache_is_bounded_and_can_be_cleared(load_session, command, tmp_path):
    assert not any(load_session(str(index)) for index in range(6))
    assert len(list(tmp_path.rglob("graph.onnx"))) == 4
    assert command("cache", "clear")[0] == 0
    assert not list((tmp_path / "cache").iterdir())
