"""The damage that was found in a video stream, and its description for the user."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class DecodeErrors:
    """The errors that occurred while one stream, or one time range of it, was decoded.

    Attributes:
        damage_times_s: The time of the last intact frame before each damaged part. Errors up to
            the next keyframe count as one.
        uncertain_from_s: The time from which the file does not say how many frames are missing.
        needs_intact_index: Times are frame counts, which only the index at the end corrects.
        has_unlocated_loss: Frames are missing, and the file does not say where.
    """

    damage_times_s: list[float] = field(default_factory=list)
    uncertain_from_s: float | None = None
    has_concealed_frames: bool = False
    truncation: str | None = None
    read_error: str | None = None
    needs_intact_index: bool = False
    has_unlocated_loss: bool = False

    def add_damage(self, time_s: float) -> None:
        self.damage_times_s.append(time_s)

    def mark_uncertain(self, time_s: float) -> None:
        if self.uncertain_from_s is None or time_s < self.uncertain_from_s:
            self.uncertain_from_s = time_s

    def merge_range(self, other: DecodeErrors, start_s: float, end_s: float) -> None:
        """Add the errors of `other`. Its damage outside the range belongs to adjacent ranges."""
        self.damage_times_s += [t for t in other.damage_times_s if start_s <= round(t, 6) < end_s]
        if other.uncertain_from_s is not None:
            self.mark_uncertain(other.uncertain_from_s)
        self.has_concealed_frames |= other.has_concealed_frames
        self.needs_intact_index |= other.needs_intact_index
        self.has_unlocated_loss |= other.has_unlocated_loss
        self.truncation = other.truncation or self.truncation
        self.read_error = other.read_error or self.read_error

    def format_cause(self, frame_count: int) -> str | None:
        """Return None if there was no error."""
        times_s, uncertain_from_s = self.damage_times_s, self.uncertain_from_s
        if self.needs_intact_index and times_s and (self.truncation or not times_s[0]):
            uncertain_from_s = 0
        elif self.has_unlocated_loss and uncertain_from_s is None:
            times_s, uncertain_from_s = [*times_s, 0], 0
        causes = [self.truncation] if self.truncation else []
        if self.read_error:
            causes.append(f"reading stopped early: {self.read_error}")
        if times_s:
            segments = f"{len(times_s)} segment{'s' * (len(times_s) > 1)}"
            causes.append(f"damaged video data in {segments}, from {times_s[0]:.2f} s")
        if not frame_count:
            return "; ".join([*causes, "no frame could be decoded"])
        if self.has_concealed_frames:
            causes.append("frames may be garbled up to the next keyframe")
        if uncertain_from_s is not None:
            causes.append(f"times are uncertain from {uncertain_from_s:.2f} s")
        return "; ".join([*causes, f"{frame_count} frames were read"]) if causes else None
