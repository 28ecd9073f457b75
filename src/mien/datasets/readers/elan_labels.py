"""ELAN files as labels: each annotation labels a segment of the linked video."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from mien.datasets.clips import CLIP_SUFFIXES
from mien.datasets.dataset import Dataset
from mien.datasets.readers.label_rows import LabelRow, build_dataset, resolve_path
from mien.datasets.segments import FaceId
from mien.datasets.targets import TargetRequests, is_target, normalize_target_name
from mien.errors import DatasetError, UsageError
from mien.tables.derived import summarize_problems
from mien.tables.elan import SUFFIX
from mien.tables.elan_reader import ElanDocument, Media
from mien.utils.csv_reader import NA_VALUES

_TIER_PATTERN = re.compile(r"(?:(track|person) (\d{1,9})\b)?(.*)", re.IGNORECASE | re.DOTALL)


class _Tier(NamedTuple):
    """`target` is None for a tier of classes."""

    name: str
    face_id: FaceId | None
    target: str | None


def is_elan_file(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def read_dataset(
    name: str, paths: Sequence[Path], class_tiers: Sequence[str], requests: TargetRequests
) -> Dataset:
    if not paths:
        raise UsageError(f"`tiers` needs ELAN files, and {name} has none.")
    rows: list[LabelRow] = []
    used_tiers: list[_Tier] = []
    unused_names: dict[str, None] = {}
    empty_names = []
    for path in paths:
        document = ElanDocument(path)
        if not document.participants:
            empty_names.append(path.name)
            continue
        tiers = _select_tiers(document, class_tiers, requests)
        rows += _build_rows(document, tiers)
        used_tiers += tiers
        used_names = {tier.name for tier in tiers}
        unused_names |= dict.fromkeys(n for n in document.participants if n not in used_names)
    present_names = {tier.name for tier in used_tiers} | {t for row in rows for t in row.targets}
    if missing_names := [n for n in (*class_tiers, *requests) if n not in present_names]:
        raise DatasetError(f"{name} has no annotations in a tier {missing_names[0]!r}.")
    notes = list(_collect_notes(rows, used_tiers, list(unused_names)))
    notes += summarize_problems({"Files with no annotations": empty_names})
    return build_dataset(name, rows, requests, notes)


def _select_tiers(
    document: ElanDocument, class_tiers: Sequence[str], requests: TargetRequests
) -> list[_Tier]:
    """Without `class_tiers`, classes are in the tiers named after a face, or in the only tier."""
    tiers = []
    for name in document.participants:
        match = _TIER_PATTERN.fullmatch(name.strip())
        assert match
        face_id = (match[1].lower(), int(match[2])) if match[1] else None
        is_default = not match[3] or (len(document.participants) == 1 and not requests)
        if name not in class_tiers and is_target(match[3], requests):
            tiers.append(_Tier(name, face_id, normalize_target_name(match[3])))
        elif name in class_tiers or (is_default and not class_tiers):
            tiers.append(_Tier(name, face_id, None))
    if not tiers:
        raise UsageError(
            f"{document.path}: set `tiers` for classes, or `targets` for numbers, to one of "
            f"{', '.join(map(repr, document.participants))}."
        )
    first_tiers: dict[tuple[FaceId | None, str | None], _Tier] = {}
    for tier in tiers:
        first_tier = first_tiers.setdefault((tier.face_id, tier.target), tier)
        if first_tier is not tier:
            raise DatasetError(
                f"{document.path}: the tiers {first_tier.name!r} and {tier.name!r} label the same "
                "face. Start each name with its face in the results, such as 'track 0' or "
                "'person 1'."
            )
    return tiers


def _build_rows(document: ElanDocument, tiers: Sequence[_Tier]) -> list[LabelRow]:
    """Return a row for each interval and face. Annotations of several tiers may share one."""
    media, video_path = _locate_video(document)
    # A participant that one tier of a face names holds for its other tiers too.
    participants = {
        tier.face_id: participant
        for tier in tiers
        if (participant := document.participants[tier.name])
    }
    rows: dict[tuple[float, float, FaceId | None], LabelRow] = {}
    for tier in tiers:
        for annotation in document.read_annotations(tier.name, media):
            if annotation.value.lower() in NA_VALUES:
                continue
            cells = {
                "start_s": str(annotation.start_s),
                "end_s": str(annotation.end_s),
                "subject": participants.get(tier.face_id, ""),
            }
            if tier.face_id:
                cells[tier.face_id[0]] = str(tier.face_id[1])
            position = f"the annotation at {annotation.start_s:g} s"
            row = rows.setdefault(
                (annotation.start_s, annotation.end_s, tier.face_id),
                LabelRow(document.path, position, video_path.name, video_path, cells, {}),
            )
            values = row.targets if tier.target else row.cells
            if values.setdefault(tier.target or "label", annotation.value) != annotation.value:
                raise DatasetError(f"{row.location}: {tier.name!r} has several values for it.")
    return list(rows.values())


def _locate_video(document: ElanDocument) -> tuple[Media, Path]:
    """Return the first linked video, which ELAN treats as the master. It may have been moved."""
    path = document.path
    videos = [m for m in document.media if PureWindowsPath(m.url).suffix.lower() in CLIP_SUFFIXES]
    if not videos:
        raise DatasetError(f"{path} links no video. Add one in ELAN, under Edit > Linked Files.")
    media = videos[0]
    # A Windows path follows `file:///`, and a POSIX one starts with the last of those slashes.
    absolute_path = re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", media.url)
    name = PureWindowsPath(absolute_path).name
    for text in filter(None, (media.relative_url.removeprefix("file:/"), absolute_path, name)):
        for spelling in (text, unquote(text)):
            if (video_path := resolve_path(path.parent, spelling)) and video_path.is_file():
                return media, video_path
    raise DatasetError(
        f"{path}: its video {absolute_path} is missing. Put {name} in the ELAN file's directory."
    )


def _collect_notes(
    rows: Sequence[LabelRow], tiers: Sequence[_Tier], unused_names: Sequence[str]
) -> Iterator[str]:
    if unused_names:
        yield f"Tiers not used: {', '.join(unused_names)}."
    if not all(row.cells["subject"] for row in rows):
        yield "Where a tier names no participant, each recording is taken for one subject."
    if not all(tier.face_id for tier in tiers):
        yield "A tier labels the largest face, unless its name starts like 'track 0' or 'person 1'."
