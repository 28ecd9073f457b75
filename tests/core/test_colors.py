import re

from mien.core.colors import get_class_colors

DEFAULT_CLASSES = ["neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear"]


def test_color_depends_on_class_name_and_not_on_order():
    custom_classes = ["pain", "Happy", "bored", "neutral"]
    assert get_class_colors(custom_classes) == get_class_colors(reversed(custom_classes))
    assert (
        get_class_colors(custom_classes)["Happy"] == get_class_colors(DEFAULT_CLASSES)["happiness"]
    )


def test_16_classes_get_distinct_colors_and_40_get_valid_colors():
    names = [*DEFAULT_CLASSES, "joy", *"abcdefgh"]
    assert len(set(get_class_colors(names).values())) == 16
    colors = get_class_colors(map(str, range(40)))
    assert len(colors) == 40
    assert all(re.fullmatch("#[0-9a-f]{6}", color) for color in colors.values())
