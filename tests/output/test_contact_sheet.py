import numpy as np
import pytest
from PIL import Image

from facespan.output.contact_sheet import Tile, write_contact_sheet


@pytest.mark.parametrize(("packed", "expected_line_count"), [(False, 9), (True, 3)])
def test_every_tile_is_drawn_whole(tmp_path, packed, expected_line_count):
    tile, tile_counts = Tile(np.full((8, 8, 3), (255, 0, 0), np.uint8)), [10, 3, 2, *[1] * 6]
    rows = [("Cluster", [tile] * count) for count in tile_counts]
    write_contact_sheet(tmp_path / "sheet.png", rows, packed=packed)
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert (pixels == (255, 0, 0)).all(axis=2).sum() == sum(tile_counts) * 112**2
    assert len(pixels) // 150 == expected_line_count
