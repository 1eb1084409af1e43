"""CMX 3600 edit decision lists."""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path

from facespan.output.timeline.layout import Layout, SourceVideo

_MAX_REEL_LENGTH = 8
_RESERVED_REELS = "", "AX", "BL", "BLK", "BLACK", "BARS"
_CHANNEL_CODES = "V", "B", "AA/V"  # by the number of audio channels


def format_edl(layout: Layout) -> str:
    """Serialize a timeline that has one track and one frame rate."""
    timing = layout.timing
    mode = "DROP FRAME" if timing.is_drop_frame else "NON-DROP FRAME"
    lines, reels = [f"TITLE: {layout.name}", f"FCM: {mode}"], _assign_reel_names(layout.sources)
    for number, clip in enumerate(layout.clips, 1):
        channels = _CHANNEL_CODES[min(clip.source.channel_count, 2)]
        source_range = clip.source_start, clip.source_start + clip.frame_count
        frames = *source_range, clip.record_start, clip.record_end
        timecodes = [*map(timing.format_timecode, frames)]
        lines += [
            "",
            f"{number:03}  {reels[clip.source]:8} {channels:5} C        {' '.join(timecodes)}",
            f"* FROM CLIP NAME:  {clip.source.name}",
            f"* FROM CLIP: {clip.source.url}",
            f"* LOC: {timecodes[0]} {layout.marker_colors[clip.person]:7} {clip.person}",
            f"* PERSON: {clip.person}",
        ]
    return "\n".join(lines) + "\n"


def _assign_reel_names(sources: Iterable[SourceVideo]) -> dict[SourceVideo, str]:
    """Return distinct names. A shortened one ends in a hash, so it also differs between lists."""
    reels, used_names = {}, {*_RESERVED_REELS}
    for source in sources:
        stem, checksum = Path(source.name).stem, zlib.crc32(source.name.encode())
        reel = base = re.sub("[^A-Z0-9]", "", unicodedata.normalize("NFKD", stem).upper())
        while len(reel) > _MAX_REEL_LENGTH or reel in used_names:
            reel, checksum = f"{base[:4]}{checksum % 0x10000:04X}", checksum + 1
        used_names.add(reel)
        reels[source] = reel
    return reels
