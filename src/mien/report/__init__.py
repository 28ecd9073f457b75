"""Self-contained HTML reports for results, training and evaluation, and Matplotlib plots."""

from mien.report.evaluation import write_evaluation_report
from mien.report.event_section import EventDesign
from mien.report.page import check_page
from mien.report.plots import (
    plot_calibration,
    plot_confusion,
    plot_distribution,
    plot_timeline,
    plot_training,
    plot_views,
)
from mien.report.results import write_report
from mien.report.study_plots import plot_event_means, plot_persons
from mien.report.training import write_training_report

__all__ = [
    "EventDesign",
    "check_page",
    "plot_calibration",
    "plot_confusion",
    "plot_distribution",
    "plot_event_means",
    "plot_persons",
    "plot_timeline",
    "plot_training",
    "plot_views",
    "write_evaluation_report",
    "write_report",
    "write_training_report",
]
