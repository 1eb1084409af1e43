"""Contact sheets: rows of face crops with headings."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from facespan.array_types import RGBImage
from facespan.errors import UsageError
from facespan.media.image.writer import write_image
from facespan.output.text import Color, paste_image, render_label

BACKGROUND_COLOR: Color = 32, 36, 42
_TILE_SIZE, _GAP_SIZE, _HEADING_HEIGHT = 112, 6, 32
_PACKED_COLUMNS = 12
_SIGNATURE = "facespan contact sheet"


class Tile(NamedTuple):
    pixels: RGBImage
    caption: str = ""
    color: Color = BACKGROUND_COLOR


def write_contact_sheet(
    target: Path, rows: Sequence[tuple[str, Sequence[Tile]]], *, packed: bool = False
) -> None:
    """Atomically write one or more rows, each a heading and its tiles, as a PNG file.

    With `packed`, short rows share a line, and each heading must fit above two tiles.
    """
    column_width, row_height = _TILE_SIZE + _GAP_SIZE, _HEADING_HEIGHT + _TILE_SIZE + _GAP_SIZE
    column_count = max(_PACKED_COLUMNS if packed else 4, *(len(tiles) for _, tiles in rows))
    # An empty column separates packed rows, and gives room to the heading of a single tile.
    positions, line, next_column = [], 0, 0
    for _, tiles in rows:
        if next_column + max(len(tiles), 2) > column_count:
            line, next_column = line + 1, 0
        positions.append((next_column * column_width, line * row_height))
        next_column += len(tiles) + 1 if packed else column_count
    shape = (line + 1) * row_height + _GAP_SIZE, column_count * column_width + _GAP_SIZE, 3
    sheet = np.full(shape, BACKGROUND_COLOR, np.uint8)
    for (left, top), (heading, tiles) in zip(positions, rows, strict=True):
        paste_image(sheet, render_label(heading, 17, BACKGROUND_COLOR), left + 2, top + _GAP_SIZE)
        for column, tile in enumerate(tiles):
            image = np.array(ImageOps.pad(Image.fromarray(tile.pixels), (_TILE_SIZE, _TILE_SIZE)))
            if tile.caption:
                paste_image(image, render_label(tile.caption, 12, tile.color), 0, _TILE_SIZE)
            x = left + column * column_width + _GAP_SIZE
            paste_image(sheet, image, x, top + _HEADING_HEIGHT)
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", _SIGNATURE)
    write_image(target, Image.fromarray(sheet), "PNG", pnginfo=signature)


def is_contact_sheet(path: Path) -> bool:
    """Test whether `write_contact_sheet` wrote a file."""
    if path.suffix.lower() == ".png":
        with suppress(OSError, ValueError), path.open("rb") as file:
            return _SIGNATURE.encode() in file.read(128)
    return False


def check_sheet_replaceable(target: Path) -> None:
    """Raise `UsageError` unless `target` is a ``.png`` path that is free or an earlier sheet."""
    if target.suffix.lower() != ".png":
        raise UsageError(f"a contact sheet is a PNG file, so {target} must end in .png")
    if target.exists() and not is_contact_sheet(target):
        raise UsageError(f"{target} exists, and is not a contact sheet; choose another --sheet")
