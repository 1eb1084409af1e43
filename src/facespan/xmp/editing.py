"""Changes to a parsed XMP packet, and serialization that preserves the rest of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from xml.dom.minidom import Document, Element, Node, Text
from xml.sax.saxutils import escape, quoteattr

from facespan.errors import MediaError
from facespan.xmp.packet import (
    ARRAY_TYPES,
    NAMESPACES,
    find_children,
    find_property,
    get_text,
)

Value = str | Mapping[str, "Value"]
"""The text of a simple property, or the fields of a structure by qualified name."""


def append_property(structure: Element, name: str, value: Value) -> Element:
    """Add a property to a structure, or an item to an array.

    Parameters
    ----------
    structure : Element
        The `rdf:RDF` element, or the element of a structure or an array.
    name : str
        A qualified name with a prefix from `NAMESPACES`.
    value : str or mapping
        The text, or the fields of a structure.

    Returns
    -------
    Element
        The new element.
    """
    descriptions = find_children(structure, "rdf:Description")
    if structure.localName == "RDF" and not descriptions:
        descriptions = [_append_element(structure, "rdf:Description")]
        descriptions[0].setAttributeNS(NAMESPACES["rdf"], "rdf:about", "")
    element = _append_element(descriptions[-1] if descriptions else structure, name)
    if not isinstance(value, str):
        _declare_prefix(element, "rdf")
        element.setAttributeNS(NAMESPACES["rdf"], "rdf:parseType", "Resource")
        for field, field_value in value.items():
            append_property(element, field, field_value)
    elif value:
        element.appendChild(_get_document(element).createTextNode(value))
    return element


def ensure_array(structure: Element, name: str) -> Element:
    """Return the array of a property, creating an `rdf:Bag` if there is none.

    Parameters
    ----------
    structure : Element
        The `rdf:RDF` element, or the element of a structure.
    name : str
        A qualified name with a prefix from `NAMESPACES`.

    Returns
    -------
    Element
        The parent of the items.

    Raises
    ------
    MediaError
        If the property has a value that is not an array.
    """
    element = find_property(structure, name)
    if element is not None and (arrays := find_children(element, *ARRAY_TYPES)):
        return arrays[0]
    prefix, local_name = name.split(":")
    nodes = structure, *find_children(structure, "rdf:Description")
    if (element is not None and get_text(element)) or any(
        node.hasAttributeNS(NAMESPACES[prefix], local_name) for node in nodes
    ):
        raise MediaError(f"malformed XMP: {name} is not an array")
    return _append_element(element or append_property(structure, name, ""), "rdf:Bag")


def remove_element(element: Element) -> None:
    """Remove an element and its indentation.

    Parameters
    ----------
    element : Element
        An element that has a parent.
    """
    parent, previous = element.parentNode, element.previousSibling
    assert isinstance(parent, Element)
    if isinstance(previous, Text) and previous.data.isspace():
        parent.removeChild(previous)
    parent.removeChild(element)


def serialize_packet(root: Element) -> bytes:
    """Serialize a packet as UTF-8, with its prefixes, comments and processing instructions.

    Parameters
    ----------
    root : Element
        Any element of the packet.

    Returns
    -------
    bytes
        The XML.

    Raises
    ------
    MediaError
        If the elements are nested beyond the recursion limit.
    """
    nodes = _get_document(root).childNodes
    try:
        return "".join("".join(_serialize_node(node)) + "\n" for node in nodes).encode()
    except RecursionError:
        raise MediaError("malformed XMP: the elements are nested too deeply") from None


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
