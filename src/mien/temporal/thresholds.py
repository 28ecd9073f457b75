"""Parameters of episode detection."""

from dataclasses import dataclass

from mien.errors import UsageError


@dataclass(frozen=True, slots=True)
class Thresholds:
    """The criteria that an intensity peak must meet to be an episode.

    Attributes:
        min_rise: Minimum prominence: the rise to a peak, and the fall between two peaks.
        min_peak: Minimum intensity at the apex.
        min_duration_s: Minimum time above half of the episode's height.
    """

    min_rise: float = 0.25
    min_peak: float = 0.0
    min_duration_s: float = 0.2

    def __post_init__(self) -> None:
        if not 0 < self.min_rise <= 1:
            raise UsageError(f"`min_rise` must be above 0 and at most 1, got {self.min_rise}.")
        if not 0 <= self.min_peak <= 1:
            raise UsageError(f"`min_peak` must be from 0 to 1, got {self.min_peak}.")
        if not self.min_duration_s >= 0:
            raise UsageError(f"`min_duration_s` must be at least 0, got {self.min_duration_s}.")


DEFAULT_THRESHOLDS = Thresholds()


def get_default_thresholds(action_unit: str | None) -> Thresholds:
    """A blink (`au43`) closes the eyes for about 0.1 s, which is too short for an expression."""
    return Thresholds(min_duration_s=0.0) if action_unit == "au43" else DEFAULT_THRESHOLDS
