"""The class color palette of overlays, plots and web pages."""

from collections.abc import Iterable
from itertools import cycle

from mien.core.labels import match_classes

# The color-blind-safe Okabe-Ito palette, with gray replacing black.
_EXPRESSION_COLORS = {
    "sadness": "#56b4e9",
    "surprise": "#e69f00",
    "disgust": "#009e73",
    "fear": "#cc79a7",
    "happiness": "#f0e442",
    "contempt": "#0072b2",
    "anger": "#d55e00",
    "neutral": "#bbbbbb",
}
# From Paul Tol's schemes, for models with more than eight classes.
_EXTRA_COLORS = (
    "#aa4499",
    "#999933",
    "#99ddff",
    "#ffaabb",
    "#44bb99",
    "#bbcc33",
    "#ee8866",
    "#77aadd",
)


def get_class_colors(classes: Iterable[str]) -> dict[str, str]:
    """Map each class to a `#rrggbb` color, independently of the order of `classes`.

    The common expressions and their synonyms have fixed colors. Other classes get the unused colors
    in alphabetical order; beyond 16 classes, colors repeat.
    """
    classes = list(classes)
    palette = [*_EXPRESSION_COLORS.values(), *_EXTRA_COLORS]
    index_by_class = match_classes(sorted(classes), list(_EXPRESSION_COLORS))
    # If two classes are synonyms, such as `happy` and `joy`, only one gets the fixed color.
    class_by_index = {index: name for name, index in index_by_class.items()}
    colors = {name: palette[index] for index, name in class_by_index.items()}
    unused_colors = [color for color in palette if color not in colors.values()]
    colors |= dict(zip(sorted(set(classes) - set(colors)), cycle(unused_colors)))
    return {name: colors[name] for name in classes}
