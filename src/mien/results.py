"""What an analysis returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from mien.core.attributes import ATTRIBUTES
from mien.core.geometry import Box

Status = Literal["ok", "no_face", "unreadable"]
Quality = Literal["ok", "small", "cut_off", "dark", "blurred", "occluded", "extreme_pose"]
# With these, the expression is not merely imprecise but cannot be seen.
HIDDEN_EXPRESSION_QUALITIES: tuple[Quality, ...] = ("occluded", "extreme_pose")

# The 13 parts of 3DCNN-DAP. Left and right are the image's.
PARTS = (
    *("left_brow_outer", "left_brow_inner", "right_brow_inner", "right_brow_outer"),
    *("left_eye_outer", "left_eye_inner", "right_eye_inner", "right_eye_outer"),
    *("nose_tip", "mouth_left", "mouth_right", "upper_lip", "lower_lip"),
)


@dataclass(frozen=True, slots=True, repr=False)
class Face:
    """One face in one frame.

    Each model output is also an attribute, such as `face.yaw_deg`, and is None if the model lacks
    it. A smoothed one has a twin such as `face.raw_intensity`: this frame's own value, before
    smoothing and any baseline.

    Attributes:
        track: One continuous appearance of a face. Counts from 0 in each source.
        face_score: The detector's confidence; None for a pre-cropped face that it did not confirm.
        outputs: The model's outputs by name.
        quality: `ok`, or the reason not to trust the outputs.
        raw_outputs: The smoothed outputs as they were before smoothing.
    """

    track: int
    box: Box
    face_score: float | None
    outputs: dict[str, Any]
    quality: Quality = "ok"
    raw_outputs: dict[str, Any] = field(default_factory=dict)

    @property
    def probabilities(self) -> dict[str, float]:
        """One for each of the model's classes, in its order. They sum to 1."""
        probabilities: dict[str, float] = self.outputs["probabilities"]
        return probabilities

    @property
    def expression(self) -> str:
        """The most probable class."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        """The probability of `expression`."""
        return max(self.probabilities.values())

    def __getattr__(self, name: str) -> Any:
        if name not in _list_output_names():
            raise AttributeError(f"'Face' object has no attribute {name!r}", name=name, obj=self)
        if name in ATTRIBUTES:
            return self.outputs.get(name)
        return self.raw_outputs.get(name.removeprefix("raw_"))

    def __dir__(self) -> list[str]:
        return [*{*object.__dir__(self), *_list_output_names()}]

    def __repr__(self) -> str:
        x, y, width, height = self.box
        quality = "" if self.quality == "ok" else f", {self.quality}"
        label = f"{self.expression} {self.confidence:.0%}"
        return f"<Face {self.track}: {label}, {width:g}x{height:g} at {x:g},{y:g}{quality}>"


@dataclass(frozen=True, slots=True, repr=False)
class FrameResult:
    """One analyzed frame or, with `error` set, a source that is unreadable in whole or in part.

    Attributes:
        frame: Counts the source's frames from 0, skipped ones too. None with `error`.
        time_s: From the start of the file's earliest audio or video stream; None for a photo.
        notice: On a source's first result, what was skipped on purpose, such as another stream.
    """

    source: str
    frame: int | None
    time_s: float | None
    faces: tuple[Face, ...] = ()
    error: str | None = None
    notice: str | None = None

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "unreadable"
        return "ok" if self.faces else "no_face"

    def __repr__(self) -> str:
        position = "" if self.time_s is None else f", frame {self.frame} at {self.time_s:g} s"
        content = self.error or list(self.faces) or "no face"
        return f"<FrameResult {self.source!r}{position}: {content}>"


def _list_output_names() -> list[str]:
    attributes = [attribute for attribute in ATTRIBUTES.values() if attribute.scope != "model"]
    raw_names = [f"raw_{attribute.name}" for attribute in attributes if attribute.is_smoothed]
    return [attribute.name for attribute in attributes] + raw_names
