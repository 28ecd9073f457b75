"""The numeric cells of the report's episode lists."""

from mien.report.page import format_timestamp
from mien.tables.episodes import Episode

TIMING_HEADER = ["Onset", "Apex", "Offset", "Duration", "Peak", "Low quality"]


def render_timing_cells(episode: Episode) -> str:
    """Return HTML that holds no user text. A template macro is too slow for 10,000 rows."""
    timing, low_quality = episode.course, episode.doubtful_share
    is_censored = not (timing.onset_seen and timing.offset_seen)
    cells = (
        f"{'' if timing.onset_seen else 'before '}{format_timestamp(timing.onset_s)}",
        format_timestamp(timing.apex_s),
        f"{'' if timing.offset_seen else 'after '}{format_timestamp(timing.offset_s)}",
        f"{'≥ ' if is_censored else ''}{episode.duration_s:.1f} s",
        f"{timing.peak_intensity:.2f}",
        "" if low_quality is None else f"{low_quality:.0%}",
    )
    return f"<td>{'</td><td>'.join(cells)}</td>"
