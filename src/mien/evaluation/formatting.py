"""The tables and warnings of an evaluation, for the terminal and for the HTML report."""

import math
from typing import NamedTuple

from mien.evaluation.metrics import NO_FACE, EvaluationMetrics
from mien.utils.formatting import format_markdown_table, format_percent

_MAX_LISTED_SUBJECTS = 8


class MetricTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def format_metrics(metrics: EvaluationMetrics) -> str:
    """Return the tables of `metrics` as Markdown."""
    tables = [build_summary_table(metrics), build_view_table(metrics)]
    tables += [build_confusion_table(metrics), build_target_table(metrics)]
    return "\n\n".join(format_markdown_table(*table) for table in tables if table.rows)


def collect_warnings(metrics: EvaluationMetrics) -> list[str]:
    """Return the warnings without which `metrics` could be misread."""
    lines = [f"Excluded, {reason}: {count}." for reason, count in metrics.excluded_counts.items()]
    consequence = "Counted as an error" if metrics.classes else "Not scored"
    lines += [f"{consequence}: {message}" for message in metrics.read_errors]
    lines += _collect_target_warnings(metrics)
    overlap = metrics.overlap
    if not overlap.is_checked:
        lines.append(
            "The model's .private file is missing or belongs to another model, so overlap with its "
            "training data was not checked."
        )
    if overlap.subjects:
        names = ", ".join(overlap.subjects[:_MAX_LISTED_SUBJECTS])
        names += ", ..." if len(overlap.subjects) > _MAX_LISTED_SUBJECTS else ""
        lines.append(f"Subjects on both sides of the split: {len(overlap.subjects)} ({names}).")
    if overlap.duplicate_count:
        lines.append(
            f"Duplicate {metrics.unit}s, on both sides of the split: {overlap.duplicate_count}."
        )
    if overlap.subjects or overlap.duplicate_count:
        accuracy = overlap.accuracy_without_overlap
        result = (
            "no sample is left" if accuracy is None else f"accuracy is {format_percent(accuracy)}%"
        )
        # With targets, the overlap also covers the samples that have no class.
        total = "" if metrics.targets and metrics.classes else f" of {metrics.sample_count:,}"
        remedy = f" Without it, {result}." if metrics.classes else ""
        lines.append(
            f"{metrics.unit.capitalize()}s that are training data or show a training subject: "
            f"{overlap.leaked_count:,}{total}. This data leakage biases the metrics upward.{remedy}"
        )
    if metrics.subject_count is None:
        lines.append(
            "No subjects are given: splits and folds may share subjects, and the intervals treat "
            f"each {metrics.unit} as a separate subject."
        )
    return lines


def _collect_target_warnings(metrics: EvaluationMetrics) -> list[str]:
    incomplete = [
        f"{name} ({target.missing_count:,})"
        for name, target in metrics.targets.items()
        if target.sample_count and target.missing_count
    ]
    unscored = [name for name, target in metrics.targets.items() if not target.sample_count]
    return [
        f"{description}: {', '.join(names)}."
        for description, names in (
            ("Labels without an estimate, as for a missed face, are not scored", incomplete),
            ("Targets with no labels here, or that the model does not predict", unscored),
        )
        if names
    ]


def build_summary_table(metrics: EvaluationMetrics) -> MetricTable:
    has_extra_classes = len(metrics.recall) < len(metrics.classes)
    restricted_accuracy = metrics.shared_class_accuracy if has_extra_classes else None
    calibration_error = metrics.calibration.expected_error if metrics.calibration else None
    values = [
        ("Accuracy", metrics.accuracy, metrics.accuracy_interval),
        ("Accuracy with unknown classes as errors", metrics.all_class_accuracy, None),
        ("Mean recall", metrics.mean_recall, metrics.mean_recall_interval),
        ("Faces found", metrics.detection_rate, None),
        ("Accuracy among the data's classes", restricted_accuracy, None),
        ("Pose accuracy", metrics.pose_accuracy, None),
        ("Expected calibration error", calibration_error, None),
    ]
    rows = [
        [name, format_percent(value), format_interval(bounds)]
        for name, value, bounds in values
        if value is not None and not math.isnan(value)
    ]
    title = f"{metrics.sample_count:,} {metrics.unit}s"
    if metrics.subject_count:
        title += f" of {metrics.subject_count} subject{'s' * (metrics.subject_count > 1)}"
    if excluded_count := sum(metrics.excluded_counts.values()):
        title += f" ({excluded_count:,} more excluded)"
    return MetricTable(title, ["Metric", "%", "95% interval"], rows)


def build_view_table(metrics: EvaluationMetrics) -> MetricTable:
    """The table has no rows if the data has no labeled views."""
    rows = [
        [
            f"{name}°",
            str(view.sample_count),
            *map(format_percent, (view.accuracy, view.mean_recall, view.pose_accuracy)),
        ]
        for name, view in metrics.by_view.items()
    ]
    header = ["Yaw", f"{metrics.unit.capitalize()}s", "Accuracy", "Mean recall", "Pose accuracy"]
    return MetricTable("By view (%)", header, rows)


def build_confusion_table(metrics: EvaluationMetrics) -> MetricTable:
    rows = [
        [name, *map(str, counts), format_percent(metrics.recall[name])]
        for name, counts in zip(metrics.classes, metrics.confusion, strict=True)
        if name in metrics.recall
    ]
    title = "Confusion: a row for each label, a column for each prediction"
    return MetricTable(title, ["Label", *metrics.classes, NO_FACE, "Recall %"], rows)


def build_target_table(metrics: EvaluationMetrics) -> MetricTable:
    """The table has no rows if no numeric target was scored."""
    rows = [
        [
            name,
            "{:g} to {:g}".format(*target.scale),
            f"{target.sample_count:,}",
            _format_score(target.ccc, target.ccc_interval),
            _format_score(target.icc, target.icc_interval),
            _format_score(target.f1, target.f1_interval),
            f"{target.threshold:g}",
            f"{target.mean_absolute_error:.3g}",
        ]
        for name, target in metrics.targets.items()
        if target.sample_count
    ]
    header = ["Target", "Scale", f"{metrics.unit.capitalize()}s", "CCC", "ICC(3,1)", "F1"]
    title = "Numeric targets, with 95% intervals"
    return MetricTable(title, [*header, "Positive above", "Mean absolute error"], rows)


def _format_score(value: float | None, bounds: tuple[float, float] | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:z.3f}" + (" ({:z.2f} to {:z.2f})".format(*bounds) if bounds else "")


def format_interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else " to ".join(map(format_percent, bounds))
