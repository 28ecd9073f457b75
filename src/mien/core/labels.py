"""Class names and view angles."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def find_neutral_class(classes: Iterable[str]) -> str | None:
    return next((name for name in classes if name.casefold() == "neutral"), None)


EXPRESSIONS = ("neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear")
FIVE_VIEWS_DEG = (-90.0, -45.0, 0.0, 45.0, 90.0)


_SYNONYMS = {
    "happy": "happiness",
    "joy": "happiness",
    "smile": "happiness",
    "smiling": "happiness",
    "surprised": "surprise",
    "sad": "sadness",
    "angry": "anger",
    "disgusted": "disgust",
    "fearful": "fear",
    "afraid": "fear",
}


def match_classes(names: Sequence[str], known_names: Sequence[str]) -> dict[str, int]:
    """Map each name that has a match in `known_names` to its index. `Happy` matches `happiness`."""
    exact_indices = {name.casefold(): index for index, name in enumerate(known_names)}
    synonym_indices = {_resolve_synonym(name): index for index, name in enumerate(known_names)}
    indices = {
        name: exact_indices.get(name.casefold(), synonym_indices.get(_resolve_synonym(name)))
        for name in names
    }
    return {name: index for name, index in indices.items() if index is not None}


def _resolve_synonym(name: str) -> str:
    return _SYNONYMS.get(name.casefold(), name.casefold())


def find_nearest_view(yaw_deg: float, views_deg: Iterable[float]) -> float:
    return min(views_deg, key=lambda view: abs(view - yaw_deg))


def canonicalize_labels(names: Iterable[str]) -> dict[str, str]:
    """Map each name to the most frequent spelling among those that normalize alike."""
    names = list(names)
    counts = Counter(map(_normalize_whitespace, names))
    by_ascending_count = sorted(counts, key=lambda name: (counts[name], name))
    canonical_names = {_compute_comparison_key(name): name for name in by_ascending_count}
    return {name: canonical_names[_compute_comparison_key(name)] for name in names}


def _normalize_whitespace(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _compute_comparison_key(name: str) -> str:
    """Fold case, width and apostrophes, and drop the control characters that pasting leaves."""
    visible_text = "".join(
        character
        for character in unicodedata.normalize("NFKC", _normalize_whitespace(name))
        if unicodedata.category(character) not in ("Cc", "Cf")
    )
    return visible_text.strip().casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
