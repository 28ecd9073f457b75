"""The table's one schema, and results as its rows."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mien.core.attributes import ATTRIBUTES, Attribute
from mien.results import FrameResult

FORMAT_VERSION = 1

Cell = str | int | float | None
Row = dict[str, Cell]
Columns = dict[str, type[str] | type[int] | type[float]]


def get_record_path(table_path: Path) -> Path:
    return table_path.with_name(f"{table_path.name}.run.json")


def build_columns(classes: Sequence[str], attributes: Iterable[Attribute] = ()) -> Columns:
    """Every table starts with the same columns. Those of other `attributes` follow them."""
    columns: Columns = {
        "source": str,
        "frame": int,
        "time_s": float,
        "status": str,
        "track": int,
        **dict.fromkeys(("x", "y", "width", "height"), int),
        "face_score": float,
        "yaw_deg": float,
        "expression": str,
        "confidence": float,
        "intensity": float,
        **{f"p_{name}": float for name in classes},
        "quality": str,
        "raw_intensity": float,
        **{f"raw_p_{name}": float for name in classes},
        "error": str,
    }
    for attribute in attributes:
        for prefix in ("", "raw_") if attribute.is_smoothed else ("",):
            cell_type = int if attribute.kind == "integer" else float
            columns |= {prefix + name: cell_type for name in attribute.columns}
    return columns


def iter_rows(result: FrameResult) -> Iterator[Row]:
    """Yield a row for each face, or one for a frame or file with none. Cells may be absent."""
    frame_cells: Row = {
        "source": result.source,
        "frame": result.frame,
        "time_s": result.time_s,
        "status": result.status,
        "error": result.error,
    }
    if not result.faces:
        yield frame_cells
    for face in result.faces:
        row: Row = {
            **frame_cells,
            "track": face.track,
            **face.box.round_edges()._asdict(),
            "face_score": None if face.face_score is None else round(face.face_score, 2),
            "expression": face.expression,
            "confidence": round(face.confidence, ATTRIBUTES["probabilities"].decimals),
            "quality": face.quality,
        }
        for prefix, outputs in (("", face.outputs), ("raw_", face.raw_outputs)):
            for name, value in outputs.items():
                if (attribute := ATTRIBUTES[name]).scope == "table":
                    row.update(attribute.build_cells(value, prefix))
        yield row
