"""A directory of clips morphed from KDEF. KDEF's license applies to them."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mien.core.labels import EXPRESSIONS
from mien.datasets.clips import Clip
from mien.datasets.dataset import Apex, Dataset, Sample
from mien.datasets.face_cache import read_sample_image
from mien.datasets.readers.kdef import LICENSE
from mien.detection.base import Detector
from mien.detection.multiscale import detect_faces, is_blank
from mien.media.video_writer import open_video_writer
from mien.reproduction.morphing import (
    NO_PERTURBATION,
    RATE_HZ,
    MorphedClip,
    Perturbation,
    generate_morphed_clip,
)
from mien.reproduction.mpcnn_experiments import split_train_test
from mien.utils.filesystem import atomic_write, encode_json
from mien.utils.progress import ProgressCallback, ignore_progress

NAME = "synthetic clips morphed from KDEF"
GROUND_TRUTH_FILE_NAME = "truth.json"

_CRF = 23
_DISPLACEMENT = 0.025
_MAX_DELAY_S = 0.3


@dataclass(frozen=True, slots=True)
class Variant:
    """One set of clips. `yaw_deg` is the absolute yaw of its KDEF images."""

    yaw_deg: float
    perturbation: Perturbation = NO_PERTURBATION


FRONTAL = "frontal"
VARIANTS = {
    FRONTAL: Variant(0),
    "half-profile": Variant(45),
    "profile": Variant(90),
    "misaligned": Variant(0, Perturbation(displacement=_DISPLACEMENT)),
    "asynchronous": Variant(0, Perturbation(max_delay_s=_MAX_DELAY_S)),
    "combined": Variant(45, Perturbation(_DISPLACEMENT, _MAX_DELAY_S)),
}


@dataclass(frozen=True, slots=True)
class GroundTruth:
    """The ground truth of one clip. The field names are the keys of `truth.json`.

    `ramp` is each frame's intensity. A neutral clip is static: its `ramp` is 0 and it has no apex.
    """

    file: str
    person: str
    view_deg: float | None
    label: str
    times_s: list[float]
    ramp: list[float]
    apex_s: float | None


def write_morphed_clips(
    kdef: Dataset,
    clip_specs: Sequence[tuple[Sample, bool]],
    directory: Path,
    detector: Detector,
    progress: ProgressCallback = ignore_progress,
    perturbation: Perturbation = NO_PERTURBATION,
) -> list[GroundTruth]:
    """Write one clip for each (apex sample, has_offset) in `clip_specs`, and `truth.json`.

    A clip starts from the neutral image of the same subject, session and view, and is skipped if
    either image is missing or black. The sample's name seeds the random generator.
    """
    neutral_samples = {
        _get_session_key(sample): sample for sample in kdef.samples if sample.label == "neutral"
    }
    records = []
    for done_count, (apex_sample, has_offset) in enumerate(clip_specs, 1):
        progress("Morphing clips", done_count, len(clip_specs))
        if _get_session_key(apex_sample) not in neutral_samples:
            continue
        neutral_image = read_sample_image(neutral_samples[_get_session_key(apex_sample)])
        apex_image = read_sample_image(apex_sample)
        faces = detect_faces(detector, neutral_image[::3, ::3].copy())
        if not faces or is_blank(apex_image):
            continue
        face = max(faces, key=lambda face: face.box.area).scale_and_translate(3)
        seed = zlib.crc32(apex_sample.name.encode())
        clip = generate_morphed_clip(
            neutral_image, apex_image, face.box, seed, has_offset, perturbation
        )
        file_name, is_expressive = f"{apex_sample.name}.mp4", apex_sample.label != "neutral"
        _write_clip(clip, directory / file_name)
        time_series = clip.times_s.tolist(), (is_expressive * clip.intensities).round(4).tolist()
        apex_s = round(clip.apex_s, 3) if is_expressive else None
        records.append(
            GroundTruth(
                file_name,
                str(apex_sample.subject),
                apex_sample.view_deg,
                apex_sample.label,
                *time_series,
                apex_s,
            )
        )
    with atomic_write(directory / GROUND_TRUTH_FILE_NAME) as partial_path:
        partial_path.write_bytes(encode_json(records))
    return records


def build_variant(
    kdef: Dataset, name: str, root: Path, detector: Detector, progress: ProgressCallback
) -> Dataset:
    """Return the clips of `VARIANTS[name]`. They are written to `root / name` on the first call.

    Each subject, session and expression gives one clip, and half of them have an offset phase.
    Except in `FRONTAL`, session B is used only for the test subjects. In a turned view, the side
    alternates with the subject's number and the session.
    """
    variant, directory = VARIANTS[name], root / name
    if not (directory / GROUND_TRUTH_FILE_NAME).exists():
        test_subjects = split_train_test(kdef)[1].subjects
        clip_specs = [
            (sample, sum(sample.name.encode()) % 2 == 1)
            for sample in kdef.samples
            if sample.label != "neutral"
            and sample.view_deg == _get_yaw_sign(sample) * variant.yaw_deg
            and (name == FRONTAL or sample.name[0] == "A" or sample.subject in test_subjects)
        ]
        write_morphed_clips(kdef, clip_specs, directory, detector, progress, variant.perturbation)
    clips = load_morphed_dataset(directory)
    return clips if name == FRONTAL else replace(clips, name=f"{NAME} ({name})")


def read_ground_truth(directory: Path) -> list[GroundTruth]:
    return [
        GroundTruth(**entry)
        for entry in json.loads((directory / GROUND_TRUTH_FILE_NAME).read_bytes())
    ]


def load_morphed_dataset(directory: Path) -> Dataset:
    """Load the clips that `write_morphed_clips` wrote to `directory`."""
    samples = tuple(
        Sample(
            record.file,
            Clip((directory / record.file,)),
            record.label,
            subject=record.person,
            view_deg=record.view_deg,
            apex=None if record.apex_s is None else Apex(record.apex_s, "s"),
        )
        for record in read_ground_truth(directory)
    )
    classes = tuple(name for name in EXPRESSIONS if any(sample.label == name for sample in samples))
    return Dataset(NAME, LICENSE, classes, samples, subject_scope="KDEF")


def _get_session_key(sample: Sample) -> tuple[object, ...]:
    return sample.name[0], sample.subject, sample.view_deg


def _get_yaw_sign(sample: Sample) -> int:
    return 1 if (sample.name[0] == "A") == (int(str(sample.subject)[1:]) % 2 == 0) else -1


def _write_clip(clip: MorphedClip, path: Path) -> None:
    with (
        atomic_write(path) as partial_path,
        open_video_writer(partial_path, _CRF, RATE_HZ) as write_frame,
    ):
        for time_s, pixels in zip(clip.times_s.tolist(), clip.frames, strict=True):
            write_frame(time_s, pixels)
