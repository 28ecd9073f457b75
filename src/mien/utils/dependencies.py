"""Checks that the optional dependencies of an extra are installed."""

from importlib.util import find_spec

from mien.errors import UsageError

_MODULES_BY_EXTRA = {
    "pandas": ("pandas",),
    "ray": ("ray",),
    "serve": ("fastapi", "uvicorn", "websockets"),
    "train": ("torch", "timm", "accelerate", "numba", "onnx", "onnxscript", "scipy", "sklearn"),
}


def require_extra(extra: str) -> None:
    if missing_modules := [name for name in _MODULES_BY_EXTRA[extra] if find_spec(name) is None]:
        raise UsageError(
            f"The {extra} extra is required ({', '.join(missing_modules)} not found). In Mien's "
            f'source directory, run: pip install ".[{extra}]"'
        )
