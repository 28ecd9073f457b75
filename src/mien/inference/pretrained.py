"""The pretrained models, by name."""

from pathlib import Path

from mien.errors import ModelError

DEFAULT_MODEL = "mien"
PRETRAINED_MODELS = {
    name: Path(__file__).parents[1] / "assets" / f"{name}.onnx" for name in ("mien", "dap")
}


def resolve_model_path(model: str | Path) -> Path:
    """Return the file for a pretrained model's name or for a path."""
    path = PRETRAINED_MODELS.get(model, Path(model)) if isinstance(model, str) else model
    if not path.exists():
        raise ModelError(
            f"{model}: no such model. Give a file, or one of: {', '.join(PRETRAINED_MODELS)}."
        )
    return path
