"""The colors of annotations. Each is dark enough for white text."""

from collections.abc import Sequence

from facespan.output.text import Color
from facespan.records import Sighting

MATCH_COLOR: Color = 0, 128, 96
UNKNOWN_COLOR: Color = 190, 80, 0
PALETTE: tuple[Color, ...] = (
    MATCH_COLOR,
    (30, 90, 230),
    (200, 0, 140),
    (125, 115, 0),
    (110, 40, 190),
    (0, 120, 165),
    (40, 135, 0),
    (20, 35, 110),
    (110, 55, 25),
    (95, 95, 105),
    (215, 20, 30),
    UNKNOWN_COLOR,
)


def assign_colors(sightings: Sequence[Sighting]) -> list[Color]:
    """Choose a color for each face of one file.

    A person's color follows from `person_id`, or from `cluster` if unknown, so it is the same in
    every file. It changes only if another person in the file has it and another color is free.
    """
    keys = [(not row.name, (row.person_id if row.name else row.cluster) or 1) for row in sightings]
    # Named people count from the start of the palette, and unknown people from its end.
    preferred = {
        (is_unknown, number): (-number if is_unknown else number - 1) % len(PALETTE)
        for is_unknown, number in sorted(set(keys))
    }
    owners = {index: key for key, index in reversed(preferred.items())}
    indices = {key: index for index, key in owners.items()}
    free_indices = [index for index in range(len(PALETTE)) if index not in owners]
    shared_indices = [index for index, (is_unknown, _) in owners.items() if is_unknown]
    for key, index in preferred.items():
        if key in indices:
            continue
        if not key[0] and not free_indices and shared_indices:  # names take precedence
            free_indices.append(shared_indices.pop())
            del indices[owners[free_indices[-1]]]
        if free_indices:
            index = free_indices.pop()
        elif shared_indices:
            index = shared_indices[key[1] % len(shared_indices)]
        indices[key] = index
    return [PALETTE[indices[key]] for key in keys]
