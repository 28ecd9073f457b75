"""HTML and XML construction as element trees, which prevents markup injection."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element

# XML 1.0 forbids these characters, even as character references.
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def create_element(
    tag: str, *children: Element | str | None, attributes: Mapping[str, object] | None = None
) -> Element:
    """Create an element, omitting children that are None. `tag` may end in `.class`."""
    tag, _, class_name = tag.partition(".")
    element = Element(tag, {"class": class_name} if class_name else {})
    element.attrib |= {
        name: _escape_invalid_characters(str(value)) for name, value in (attributes or {}).items()
    }
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + _escape_invalid_characters(child)
        elif child:
            element.text = (element.text or "") + _escape_invalid_characters(child)
    return element


def _escape_invalid_characters(text: str) -> str:
    return _INVALID_XML_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
