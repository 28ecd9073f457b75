"""Reading the tiers of an ELAN file."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

from mien.errors import DatasetError, UsageError


@dataclass(frozen=True, slots=True)
class Annotation:
    """Times are those of the media file."""

    annotation_id: str
    start_s: float
    end_s: float
    value: str


@dataclass(frozen=True, slots=True)
class Media:
    """A linked file. `origin_ms` is its time at the start of the document's time axis."""

    url: str = ""
    relative_url: str = ""
    origin_ms: str = "0"


class ElanDocument:
    """A parsed ELAN file.

    Attributes:
        media: The linked files, or one entry without a URL if there are none.
        participants: The participant of each tier that has annotations; empty if it names none.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            root = parse(path).getroot()
        except (ParseError, LookupError, ValueError) as error:
            raise DatasetError(f"{path} is not an ELAN file: {error}.") from error
        self._tiers = {tier.get("TIER_ID", ""): tier for tier in root.iter("TIER") if len(tier)}
        self.participants = {
            name: tier.get("PARTICIPANT", "").strip() for name, tier in self._tiers.items()
        }
        self.media = [
            Media(
                m.get("MEDIA_URL", ""), m.get("RELATIVE_MEDIA_URL", ""), m.get("TIME_ORIGIN", "0")
            )
            for m in root.iter("MEDIA_DESCRIPTOR")
        ] or [Media()]
        self._times_ms = {
            s.get("TIME_SLOT_ID"): s.get("TIME_VALUE") for s in root.iter("TIME_SLOT")
        }
        self._elements = {e.get("ANNOTATION_ID"): e for e in root.iterfind("TIER/ANNOTATION/*")}

    def select_tier(self, tier: str | None) -> str:
        """Return `tier` if it exists. It may be None if only one tier has annotations."""
        if not self._tiers:
            raise DatasetError(f"{self.path} has no annotations.")
        if tier is None and len(self._tiers) == 1:
            [tier] = self._tiers
        if tier not in self._tiers:
            names = ", ".join(map(repr, self._tiers))
            raise UsageError(f"{self.path}: set `tier` to one of {names}.")
        return tier

    def read_annotations(self, tier: str, media: Media) -> list[Annotation]:
        elements = self._tiers[tier].iterfind("ANNOTATION/*")
        return [self._read_annotation(element, tier, media) for element in elements]

    def _read_annotation(self, element: Element, tier: str, media: Media) -> Annotation:
        annotation_id, aligned_element = element.get("ANNOTATION_ID", ""), element
        # A symbolic annotation has its parent's times. The bound ends a cycle of references.
        for _ in self._tiers:
            if parent_id := aligned_element.get("ANNOTATION_REF"):
                aligned_element = self._elements.get(parent_id, aligned_element)
        try:
            start_s, end_s = (
                (int(self._times_ms.get(aligned_element.get(slot)) or "") + int(media.origin_ms))
                / 1000
                for slot in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")
            )
        except (OverflowError, ValueError) as error:
            raise DatasetError(
                f"{self.path}: annotation {annotation_id} of {tier!r} is not aligned in time."
            ) from error
        value = element.findtext("ANNOTATION_VALUE", "")
        return Annotation(annotation_id, start_s, end_s, " ".join(value.split()))
