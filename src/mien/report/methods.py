"""The methods paragraph of a report, for use in a paper."""

from mien import __version__
from mien.inference.spec import redact_training_data
from mien.tables.episodes import MIN_PROBABILITY_IN_SPEECH
from mien.tables.run_record import RunRecord
from mien.tables.table import MAX_GAP_S, Table
from mien.temporal.thresholds import Thresholds

_YUNET_REFERENCE = (
    "Wu, W., Peng, H., & Yu, S. (2023). YuNet: A tiny millisecond-level face detector. Machine "
    "Intelligence Research, 20(5), 656-665. doi:10.1007/s11633-023-1423-y"
)
_MPCNN_REFERENCE = (
    "Liu, Y., Zeng, J., Shan, S., & Zheng, Z. (2018). Multi-channel pose-aware convolution neural "
    "networks for multi-view facial expression recognition. IEEE International Conference on "
    "Automatic Face and Gesture Recognition."
)
_DAP_REFERENCE = (
    "Liu, M., Li, S., Shan, S., Wang, R., & Chen, X. (2015). Deeply learning deformable facial "
    "action parts model for dynamic expression analysis. ACCV 2014, LNCS 9006, 143-157. "
    "doi:10.1007/978-3-319-16817-3_10"
)
# Keyed by the part of an architecture's name before any hyphen: the citation and the reference.
_ARCHITECTURE_PAPERS = {
    **dict.fromkeys(
        ("compact", "multitask", "detailed", "mpcnn"),
        ("MPCNN (Liu et al., 2018)", _MPCNN_REFERENCE),
    ),
    "dap": ("3DCNN-DAP (Liu et al., 2015)", _DAP_REFERENCE),
}


def list_references(record: RunRecord | None) -> list[str]:
    """Return the references of the papers that the methods paragraph cites."""
    if record is None:
        return []
    paper = _find_architecture_paper(record)
    return [*(paper[1:] if paper else ()), *([_YUNET_REFERENCE] if _has_yunet(record) else ())]


def _find_architecture_paper(record: RunRecord) -> tuple[str, str] | None:
    return _ARCHITECTURE_PAPERS.get(record.model.architecture.partition("-")[0])


def _has_yunet(record: RunRecord) -> bool:
    return record.settings.detector.startswith("YuNet")


def build_methods_paragraph(
    table: Table, thresholds: Thresholds, has_episodes: bool, has_person_map: bool
) -> str:
    """Return a paragraph that states only what the table and its run record show."""
    classes_clause = f"the classes {', '.join(table.classes)}"
    sentences = (
        _describe_analysis(table.run, classes_clause, bool(table.videos))
        if table.run
        else [
            f"Faces were scored by Mien for {classes_clause}.",
            f"[No run record was found for {table.name}, so its version, model and settings are "
            "not known.]",
        ]
    )
    if table.videos and (has_person_map or table.has_persons):
        origin = "a person map" if has_person_map else "the table's person column"
        sentences.append(f"Tracks were joined into persons by {origin}.")
    if table.videos:
        sentences.append(
            "Proportions and means are weighted by time, and include low-quality frames. Where "
            f"a face was missing for more than {MAX_GAP_S:g} s, that time was left out."
        )
    if has_episodes:
        peak_clause = f", reaches {thresholds.min_peak:g}" if thresholds.min_peak else ""
        sentences.append(
            f"An episode (Mien {__version__}) is a peak of intensity, on a scale of 0 to 1, that "
            f"stands at least {thresholds.min_rise:g} above its surroundings{peak_clause} and "
            f"stays above half its height for {thresholds.min_duration_s:g} s or more; its apex "
            "is the middle of its plateau. Its class is the most probable one in at least one "
            "frame and, where speech is detected, reaches a probability of "
            f"{MIN_PROBABILITY_IN_SPEECH:g}."
        )
    sentences.append("The scores describe how a face looks, not what a person feels.")
    return " ".join(sentences)


def _describe_analysis(record: RunRecord, classes_clause: str, has_video: bool) -> list[str]:
    model, settings = record.model, record.settings
    detection_clause = (
        "Each image was taken as one face and aligned"
        if settings.cropped
        else "Faces were detected"
    )
    sentences = [
        f"Facial expressions were analyzed with Mien {record.version}.",
        f"{detection_clause} with {settings.detector}, and scored for {classes_clause} by the "
        f"model {model.name} (architecture {model.architecture}; SHA-256 {model.sha256[:12]}).",
    ]
    if _has_yunet(record):
        sentences.append("The detector is that of Wu et al. (2023).")
    if paper := _find_architecture_paper(record):
        sentences.append(f"The model's design is based on {paper[0]}.")
    if names := [entry.name for entry in redact_training_data(model.training_data)]:
        sentences.append(f"The model was trained on: {'; '.join(names)}.")
    if settings.region:
        x, y, width, height = settings.region
        sentences.append(f"Only a region of {width} by {height} pixels at ({x}, {y}) was searched.")
    if settings.max_faces:
        sentences.append(f"Of each frame's faces, only the {settings.max_faces} largest were kept.")
    if has_video and (settings.start_s or settings.end_s is not None):
        end_clause = "its end" if settings.end_s is None else f"{settings.end_s:g} s"
        sentences.append(f"Each video was read from {settings.start_s:g} s to {end_clause}.")
    if has_video:
        rate_clause = (
            f"at up to {settings.fps:g} frames a second" if settings.fps else "in every frame"
        )
        width_clause = f"{settings.smooth_s:g} s wide at half height"
        smoothing_clause = (
            f"smoothed by a centered Gaussian {width_clause}"
            if settings.smooth_s
            else "not smoothed"
        )
        sentences.append(f"Video was analyzed {rate_clause}, and scores were {smoothing_clause}.")
        if not settings.scan_every_frame:
            sentences.append("Between detections, faces were tracked from frame to frame.")
        if settings.baseline_s:
            sentences.append(
                f"Each person or track was scored against its first {settings.baseline_s:g} s at "
                "rest; faces with no such baseline were not corrected."
            )
    return sentences
