"""The section of a report that shows event-locked means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mien.report.study_plots import draw_event_means
from mien.tables.episodes import get_non_neutral_indices
from mien.tables.event_means import compute_event_means
from mien.tables.events import Events
from mien.tables.person_map import People
from mien.tables.signals import resolve_measures
from mien.tables.table import Table
from mien.tables.trials import Interval, compute_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, slots=True)
class EventDesign:
    """The events of a report. The attributes are the parameters of `plot_event_means`.

    Attributes:
        measures: By default, the intensity and the probability of each class but neutral.
    """

    events: Events
    window_s: Interval | None = None
    baseline_s: Interval | None = None
    measures: Sequence[str] = ()
    condition: str | None = None
    people: People | None = None


@dataclass(frozen=True, slots=True)
class EventSection:
    figures: dict[str, Figure]
    baseline_s: Interval | None
    warnings: list[str]


def build_event_section(table: Table, design: EventDesign) -> EventSection:
    class_columns = (f"p_{table.classes[i]}" for i in get_non_neutral_indices(table.classes))
    measures = resolve_measures(table, design.measures or ["intensity", *class_columns])
    events, window_s, baseline_s = design.events, design.window_s, design.baseline_s
    times_s, conditions = compute_event_means(
        table, events, measures, window_s, baseline_s, design.condition, design.people
    )
    figures = {
        measure: draw_event_means(times_s, conditions, {index: measure}, baseline_s)
        for index, measure in enumerate(measures)
    }
    trials = compute_trials(
        table, events, window_s, baseline_s, measures=measures[:1], people=design.people
    )
    return EventSection(figures, baseline_s, trials.warnings)
