"""Changes to a parsed XMP packet, and serialization that preserves the rest of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from xml.dom import XML_NAMESPACE, XMLNS_NAMESPACE
from xml.dom.minidom import Attr, Document, Element, Node, Text
from xml.sax.saxutils import escape, quoteattr

from facespan.errors import MediaError
from facespan.xmp.packet import (
    ARRAY_TYPES,
    NAMESPACES,
    expand_name,
    find_children,
    find_property,
    get_text,
    list_nodes,
)

Value = str | Mapping[str, "Value"]
"""The text of a simple property, or the fields of a structure by qualified name."""

_NON_XML_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NESTING_MESSAGE = "malformed XMP: the elements are nested too deeply"
_SYNTAX_NAMESPACES = None, NAMESPACES["rdf"], XML_NAMESPACE, XMLNS_NAMESPACE


def replace_non_xml_characters(text: str) -> str:
    """Return `text` with U+FFFD for each character that XML cannot hold."""
    return _NON_XML_CHARACTERS.sub("\ufffd", text)


def append_property(structure: Element, name: str, value: Value) -> Element:
    """Add a property to a structure, or an item to an array."""
    element = _append_element(_ensure_description(structure), name)
    if not isinstance(value, str):
        _declare_prefix(element, "rdf")
        element.setAttributeNS(NAMESPACES["rdf"], "rdf:parseType", "Resource")
        for field, field_value in value.items():
            append_property(element, field, field_value)
    elif value:
        text = replace_non_xml_characters(value)
        element.appendChild(_get_document(element).createTextNode(text))
    return element


def replace_value(structure: Element, name: str, value: str) -> None:
    """Change the text of an existing simple property, which may be an attribute or an element."""
    for node in list_nodes(structure):
        if attribute := node.getAttributeNodeNS(*expand_name(name)):
            attribute.value = value
    if (element := find_property(structure, name)) is not None:
        for child in [*element.childNodes]:
            element.removeChild(child)
        element.appendChild(_get_document(element).createTextNode(value))


def ensure_array(structure: Element, name: str) -> Element:
    """Return the array of a property, creating an `rdf:Bag` if there is none."""
    element = find_property(structure, name)
    if element is not None and (arrays := find_children(element, *ARRAY_TYPES)):
        return arrays[0]
    is_attribute = any(node.hasAttributeNS(*expand_name(name)) for node in list_nodes(structure))
    if is_attribute or (element is not None and get_text(element)):
        raise MediaError(f"malformed XMP: {name} is not an array")
    return _append_element(element or append_property(structure, name, ""), "rdf:Bag")


def replace_array(structure: Element, name: str, values: Sequence[Value]) -> None:
    """Replace the array property `name`, or remove it if `values` is empty."""
    if (element := find_property(structure, name)) is not None:
        remove_element(element)
    if values:
        array = ensure_array(structure, name)
        for value in values:
            append_property(array, "rdf:li", value)


def copy_properties(source: Element, target: Element, omitted_prefixes: tuple[str, ...]) -> None:
    """Copy the top-level properties that `target` lacks, from one `rdf:RDF` element to another.

    A property is omitted if its namespace and local name start with one of `omitted_prefixes`.
    """
    document = _get_document(target)
    present = {_get_uri(node) for each in _list_descriptions(target) for node in _list_fields(each)}
    for description in _list_descriptions(source):
        fields = [
            node
            for node in _list_fields(description)
            if _get_uri(node) not in present and not _get_uri(node).startswith(omitted_prefixes)
        ]
        if not fields:
            continue
        # A description of its own keeps the prefixes of each source apart.
        copy = _append_element(target, "rdf:Description")
        for ancestor in reversed(_list_ancestors(description)):
            for name, value in ancestor.attributes.items():
                if name.startswith("xmlns") and name not in ("xmlns:x", "xmlns:rdf"):
                    copy.setAttribute(name, value)
        copy.setAttributeNS(NAMESPACES["rdf"], "rdf:about", "")
        for node in fields:
            if isinstance(node, Attr):
                copy.setAttributeNS(node.namespaceURI, node.name, node.value)
            else:
                copy.appendChild(document.createTextNode("\n   "))
                try:
                    copy.appendChild(document.importNode(node, deep=True))
                except RecursionError:
                    raise MediaError(_NESTING_MESSAGE) from None


def remove_element(element: Element) -> None:
    """Remove an element and its indentation."""
    parent, previous = element.parentNode, element.previousSibling
    assert isinstance(parent, Element)
    if isinstance(previous, Text) and previous.data.isspace():
        parent.removeChild(previous)
    parent.removeChild(element)


def serialize_packet(root: Element) -> bytes:
    """Serialize a packet as UTF-8, with its prefixes, comments and processing instructions."""
    nodes = _get_document(root).childNodes
    try:
        return "".join("".join(_serialize_node(node)) + "\n" for node in nodes).encode()
    except RecursionError:
        raise MediaError(_NESTING_MESSAGE) from None


def _serialize_node(node: Node) -> Iterator[str]:
    # Before Python 3.13, `toxml` writes line breaks in attributes as is, and they parse as spaces.
    if isinstance(node, Element):
        attributes = "".join(f" {key}={quoteattr(value)}" for key, value in node.attributes.items())
        yield f"<{node.tagName}{attributes}{'>' if node.childNodes else '/>'}"
        for child in node.childNodes:
            yield from _serialize_node(child)
        yield f"</{node.tagName}>" if node.childNodes else ""
    elif isinstance(node, Text):
        yield escape(node.data, {"\r": "&#13;"})
    else:
        yield node.toxml()


def _list_descriptions(structure: Element) -> list[Element]:
    return find_children(structure, "rdf:Description")


def _list_fields(description: Element) -> list[Attr | Element]:
    attributes = description.attributes.values()
    return [
        node
        for node in (*attributes, *description.childNodes)
        if isinstance(node, Attr | Element) and node.namespaceURI not in _SYNTAX_NAMESPACES
    ]


def _get_uri(node: Attr | Element) -> str:
    return f"{node.namespaceURI}{node.localName}"


def _ensure_description(structure: Element) -> Element:
    """Return the element to which a property of `structure` is appended."""
    descriptions = _list_descriptions(structure)
    if structure.localName == "RDF" and not descriptions:
        descriptions = [_append_element(structure, "rdf:Description")]
        descriptions[0].setAttributeNS(NAMESPACES["rdf"], "rdf:about", "")
    return descriptions[-1] if descriptions else structure


def _append_element(parent: Element, name: str) -> Element:
    """Append an indented child, and declare its prefix unless that is in scope."""
    document, prefix = _get_document(parent), name.partition(":")[0]
    indentation = "\n" + " " * (len(_list_ancestors(parent)) - 1)
    if not isinstance(parent.lastChild, Text):
        parent.appendChild(document.createTextNode(indentation))
    element = document.createElementNS(NAMESPACES[prefix], name)
    closing_indentation = parent.removeChild(parent.childNodes[-1])
    for node in (document.createTextNode(indentation + " "), element, closing_indentation):
        parent.appendChild(node)
    _declare_prefix(element, prefix)
    return element


def _declare_prefix(element: Element, prefix: str) -> None:
    bindings = (node.getAttribute(f"xmlns:{prefix}") for node in _list_ancestors(element))
    if next(filter(None, bindings), None) != NAMESPACES[prefix]:
        element.setAttribute(f"xmlns:{prefix}", NAMESPACES[prefix])


def _list_ancestors(element: Element) -> list[Element]:
    """List `element` and its ancestors, innermost first."""
    parent = element.parentNode
    return [element, *(_list_ancestors(parent) if isinstance(parent, Element) else ())]


def _get_document(element: Element) -> Document:
    assert element.ownerDocument is not None
    return element.ownerDocument
