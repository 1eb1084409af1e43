"""A tolerant reader of the image file directories (IFDs) of TIFF files and EXIF blocks.

Pillow's reader parses every tag, so one malformed tag makes it raise or warn.
"""

import struct
from collections.abc import Container
from typing import NamedTuple

_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 13: "I", 16: "Q", 18: "Q"}
_MAX_ENTRY_COUNT, _MAX_VALUE_COUNT = 4096, 16


class Directory(NamedTuple):
    """The selected integer tags of one IFD.

    Parameters
    ----------
    offset : int
        The position of the IFD in the file.
    tags : dict[int, tuple[int, ...]]
        The first values of each selected tag that is present and readable.
    next_offset : int
        The position of the next IFD, or 0.
    """

    offset: int
    tags: dict[int, tuple[int, ...]]
    next_offset: int

    def get_value(self, tag: int) -> int:
        """Return the first value of `tag`, or 0 if it is absent."""
        return self.tags.get(tag, (0,))[0]


def get_offset_format(content: bytes) -> struct.Struct:
    """Return the encoding of offsets in `content`. The first offset is stored at its `size`."""
    byte_order = "<" if content[:2] == b"II" else ">"
    return struct.Struct(byte_order + ("Q" if b"+" in content[2:4] else "I"))


def read_directory(content: bytes, tags: Container[int], offset: int | None = None) -> Directory:
    """Read one IFD, omitting the entries that are malformed or truncated.

    Parameters
    ----------
    content : bytes
        A TIFF or BigTIFF structure.
    tags : Container[int]
        The tags to read.
    offset : int, optional
        The position of the IFD. By default, read the first one.

    Returns
    -------
    Directory
        The IFD, which has no tags if `offset` is invalid.
    """
    offset_format = get_offset_format(content)
    byte_order, word = offset_format.format[0], offset_format.format[1]
    word_size = offset_format.size

    def read_integers(code: str, position: int, count: int = 1) -> tuple[int, ...]:
        layout = f"{byte_order}{count}{code}"
        is_inside = 0 <= position <= len(content) - struct.calcsize(layout)
        return struct.unpack_from(layout, content, position) if is_inside else ()

    def read_integer(code: str, position: int) -> int:
        return (read_integers(code, position) or (0,))[0]

    offset = read_integer(word, word_size) if offset is None else offset
    count_code, entry_size = "Q" if word == "Q" else "H", 4 + 2 * word_size
    start = offset + struct.calcsize(count_code)
    end = start + min(read_integer(count_code, offset), _MAX_ENTRY_COUNT) * entry_size
    values_by_tag = {}
    for entry in range(start, min(end, len(content)), entry_size):
        tag = read_integer("H", entry)
        if tag in tags and (code := _INTEGER_FORMATS.get(read_integer("H", entry + 2))):
            count, position = read_integer(word, entry + 4), entry + 4 + word_size
            if count * struct.calcsize(code) > word_size:
                position = read_integer(word, position)
            if values := read_integers(code, position, min(count, _MAX_VALUE_COUNT)):
                values_by_tag[tag] = values
    return Directory(offset, values_by_tag, read_integer(word, end))
