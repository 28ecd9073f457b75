"""Export of episodes to ELAN's annotation format, EAF 3.0."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count, groupby, pairwise
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ElementTree, indent

from mien import __version__
from mien.tables.episodes import Episode
from mien.tables.table import Recording, Table
from mien.utils.filesystem import reserve_outputs, write_output
from mien.utils.xml import create_element

SUFFIX = ".eaf"

_PHASES = ("onset", "apex", "offset")
_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
# ELAN opens a file as video only if its type starts with `video/`.
_MIME_TYPES = {
    **dict.fromkeys((".mp4", ".m4v"), "video/mp4"),
    **dict.fromkeys((".mpg", ".mpeg"), "video/mpeg"),
    ".mov": "video/quicktime",
}
_Span = tuple[int, int, str]


def write_elan_files(
    output: Path, table: Table, episodes: Sequence[Episode], *, overwrite: bool = False
) -> list[Path]:
    """Write one file for each video of `table`, and return their paths."""
    paths = _get_elan_paths(output, table.videos)
    by_source = {name: list(group) for name, group in groupby(episodes, lambda e: e.source)}
    # One lock at a time: a study can have more videos than a process may open files.
    for path in paths:
        with reserve_outputs([path], overwrite):
            pass
    for path, video in zip(paths, table.videos, strict=True):
        with reserve_outputs([path], overwrite):
            _write_elan_file(path, table.locate_source(video)[0], by_source.get(video.name, []))
    return paths


def _get_elan_paths(output: Path, videos: Sequence[Recording]) -> list[Path]:
    """Return `output` for one video, else `OUT.VIDEO.eaf` for each: EAF has one time axis."""
    if len(videos) == 1:
        return [output]
    # `PureWindowsPath` accepts both path separators.
    stems = [PureWindowsPath(video.name).stem for video in videos]
    stems = ["".join(c if c.isalnum() or c in " -_" else "_" for c in stem[:50]) for stem in stems]
    stem_counts = Counter(stem.casefold() for stem in stems)
    names = (f"{s}.{n}" if stem_counts[s.casefold()] > 1 else s for n, s in enumerate(stems, 1))
    return [output.with_name(f"{output.stem}.{name}{output.suffix}") for name in names]


def _write_elan_file(path: Path, video_path: Path, episodes: Sequence[Episode]) -> None:
    """Write an episode tier and a dependent phase tier for each person or track."""
    tiers: dict[str, tuple[list[_Span], list[_Span]]] = {}
    for episode in episodes:
        timing, (episode_spans, phase_spans) = (
            episode.course,
            tiers.setdefault(_get_tier_name(episode), ([], [])),
        )
        boundaries_ms = [
            round(1000 * s) for s in (timing.onset_s, *timing.plateau_s, timing.offset_s)
        ]
        episode_spans.append((boundaries_ms[0], boundaries_ms[-1], episode.expression))
        phase_spans += [
            (*span, name) for span, name in zip(pairwise(boundaries_ms), _PHASES, strict=True)
        ]
    time_order, annotation_ids, tier_elements = create_element("TIME_ORDER"), count(1), []
    for name, (episode_spans, phase_spans) in tiers.items():
        episode_tier = {"TIER_ID": name, "LINGUISTIC_TYPE_REF": "episode"}
        phase_tier = {
            "TIER_ID": f"{name} phases",
            "LINGUISTIC_TYPE_REF": "phase",
            "PARENT_REF": name,
        }
        for attributes, spans in ((episode_tier, episode_spans), (phase_tier, phase_spans)):
            # EAF does not allow zero-length annotations.
            annotations = [
                _build_annotation(s, next(annotation_ids), time_order) for s in spans if s[1] > s[0]
            ]
            tier_elements.append(create_element("TIER", *annotations, attributes=attributes))
    time_order[:] = sorted(time_order, key=lambda slot: int(slot.attrib["TIME_VALUE"]))
    alignable_attributes = {"TIME_ALIGNABLE": "true", "GRAPHIC_REFERENCES": "false"}
    document = create_element(
        "ANNOTATION_DOCUMENT",
        create_element(
            "HEADER",
            _build_media_descriptor(video_path, path),
            attributes={"MEDIA_FILE": "", "TIME_UNITS": "milliseconds"},
        ),
        time_order,
        *tier_elements,
        create_element(
            "LINGUISTIC_TYPE", attributes={"LINGUISTIC_TYPE_ID": "episode", **alignable_attributes}
        ),
        create_element(
            "LINGUISTIC_TYPE",
            attributes={
                "LINGUISTIC_TYPE_ID": "phase",
                "CONSTRAINTS": "Included_In",
                **alignable_attributes,
            },
        ),
        create_element(
            "CONSTRAINT",
            attributes={"STEREOTYPE": "Included_In", "DESCRIPTION": "Lies within its parent"},
        ),
        attributes={
            "AUTHOR": f"Mien {__version__}",
            "DATE": datetime.now(UTC).isoformat(timespec="seconds"),
            "FORMAT": "3.0",
            "VERSION": "3.0",
            _SCHEMA: "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
        },
    )
    indent(document)
    with write_output(path) as partial_path:
        ElementTree(document).write(partial_path, encoding="UTF-8", xml_declaration=True)


def _get_tier_name(episode: Episode) -> str:
    return f"track {episode.track}" if episode.person is None else f"person {episode.person}"


def _build_annotation(span: _Span, annotation_id: int, time_order: Element) -> Element:
    """Build an annotation, and append its two time slots to `time_order`."""
    attributes = {"ANNOTATION_ID": f"a{annotation_id}"}
    for reference_index, time_ms in enumerate(span[:2], 1):
        slot = attributes[f"TIME_SLOT_REF{reference_index}"] = f"ts{len(time_order) + 1}"
        time_order.append(
            create_element("TIME_SLOT", attributes={"TIME_SLOT_ID": slot, "TIME_VALUE": time_ms})
        )
    value = create_element("ANNOTATION_VALUE", span[2])
    return create_element(
        "ANNOTATION", create_element("ALIGNABLE_ANNOTATION", value, attributes=attributes)
    )


def _build_media_descriptor(video_path: Path, elan_path: Path) -> Element:
    """ELAN reads its URLs as raw paths, without percent-decoding."""
    absolute_path = video_path.resolve().as_posix()
    attributes = {
        "MEDIA_URL": f"file:///{absolute_path.removeprefix('/')}",
        "MIME_TYPE": _MIME_TYPES.get(video_path.suffix.lower(), "video/*"),
    }
    if video_path.resolve().drive == elan_path.resolve().drive:
        relative = Path(os.path.relpath(absolute_path, elan_path.resolve().parent)).as_posix()
        attributes["RELATIVE_MEDIA_URL"] = (
            relative if relative.startswith("../") else f"./{relative}"
        )
    return create_element("MEDIA_DESCRIPTOR", attributes=attributes)
