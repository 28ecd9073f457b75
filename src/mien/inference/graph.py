"""A model file's ONNX graph. The file is data: nothing in it is unpickled."""

import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from mien.errors import ModelError
from mien.inference.graph_cache import load_cached_session
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.inference.session import RUNTIME_ERRORS, InferenceSession, create_session, read_graph
from mien.utils.typing import BoolArray, Device, FloatArray, ImageArray

type Shapes = dict[str, list[int] | None]

_EMBEDDING_ROWS_INPUT = "embedding_rows"


class Graph:
    """`shapes` gives each input's and output's shape without its first dimension."""

    def __init__(self, path: Path, device: Device) -> None:
        self.path = path
        self._session, self.sha256 = _load_model_session(path, device)
        try:
            self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
            outputs = self._session.get_outputs()
            self._output_names = [output.name for output in outputs]
            tensors = (*self._session.get_inputs(), *outputs)
            self.shapes: Shapes = {tensor.name: tensor.shape[1:] for tensor in tensors}
        except UnicodeDecodeError as error:
            raise ModelError(f"{path}: its metadata is damaged: {error}") from error
        self._selects_rows = _EMBEDDING_ROWS_INPUT in self.shapes and "embedding" in self.shapes
        if self._selects_rows:
            del self.shapes[_EMBEDDING_ROWS_INPUT]

    def check_shapes(self, expected: Shapes) -> None:
        """An expected shape of None matches any vector."""
        shapes = self.shapes
        if shapes.keys() != expected.keys() or not all(
            len(shapes[name] or ()) == 1 if shape is None else shapes[name] == shape
            for name, shape in expected.items()
        ):
            raise ModelError(f"{self.path}: expected tensor shapes {expected}, found {shapes}.")

    def compute_outputs(
        self, crops: ImageArray, embedding_mask: BoolArray | None = None
    ) -> dict[str, FloatArray]:
        """The `embedding` output, if there is one, is 0 where `embedding_mask` is False."""
        mask = np.ones(len(crops), bool) if embedding_mask is None else embedding_mask
        # A convolution cannot run on an empty batch.
        rows = np.flatnonzero(mask) if mask.any() else np.zeros(1, np.int64)
        inputs = {"crops": crops} | ({_EMBEDDING_ROWS_INPUT: rows} if self._selects_rows else {})
        try:
            arrays = self._session.run(None, inputs)
        except RUNTIME_ERRORS as error:
            raise ModelError(f"{self.path}: the model failed to run ({error})") from error
        outputs = dict(zip(self._output_names, arrays, strict=True))
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                raise ModelError(f"{self.path}: output {name!r} contains NaN or infinity.")
        if (embeddings := outputs.get("embedding")) is not None:
            if self._selects_rows:
                outputs["embedding"] = np.zeros((len(crops), *embeddings.shape[1:]))
                outputs["embedding"][rows] = embeddings
            outputs["embedding"][~mask] = 0
        return {name: values.astype(float) for name, values in outputs.items()}


def _load_model_session(path: Path, device: Device) -> tuple[InferenceSession, str]:
    """Return the session and the file's digest. A user's model may be private, so is not cached."""
    if device != "cpu" or path not in PRETRAINED_MODELS.values():
        graph = read_graph(path)
        return _create_model_session(graph, path, device, None), hashlib.sha256(graph).hexdigest()

    def create(optimized_path: Path | None) -> InferenceSession:
        return _create_model_session(read_graph(path), path, device, optimized_path)

    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return load_cached_session(sha256, create), sha256


def _create_model_session(
    graph: bytes, path: Path, device: Device, optimized_path: Path | None
) -> InferenceSession:
    """On a CPU, the graph is rewritten for speed, if it allows that. No output changes.

    The shared stages run on one crop at a time, and the identity branch on the rows that need it.
    """
    create = partial(create_session, origin=path, device=device, optimized_path=optimized_path)
    if device == "cpu" and (b"embedding" in graph or b"/shared/" in graph):
        # Protobuf is slow to import.
        from mien.inference.rewriting import add_row_loop, add_row_selection

        # If the file is damaged, loading the unchanged graph reports it.
        with suppress(LookupError, TypeError, ValueError, ModelError):
            rewritten_graph = add_row_selection(graph, "embedding", _EMBEDDING_ROWS_INPUT)
            return create(add_row_loop(rewritten_graph))
    return create(graph)
