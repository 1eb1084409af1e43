"""Properties of compressed video packets, which show the frames that need not be decoded."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

import av

SKIPPABLE_FRAME_SECONDS = 0.11
"""A non-reference frame that is displayed for less than this may be skipped."""


class NonReferenceSkipper:
    """Make a decoder skip short non-reference frames."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        self._codec = codec
        self._recent_times: deque[float] = deque(maxlen=16)  # in decoding order

    def configure_decoder(self, packet: av.Packet[av.VideoStream]) -> None:
        """Set `skip_frame` for `packet`, which is the next one in decoding order."""
        if packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            is_skippable = any(
                0 < other_time - time < SKIPPABLE_FRAME_SECONDS for other_time in self._recent_times
            )
            self._codec.skip_frame = "NONREF" if is_skippable else "DEFAULT"
            self._recent_times.append(time)


@dataclass(frozen=True)
class NalSyntax:
    """The length-prefixed NAL units of H.264 or HEVC in MP4 or Matroska (ISO/IEC 14496-15)."""

    length_size: int
    type_shift: int
    type_mask: int
    idr_types: frozenset[int]
    random_access_types: frozenset[int]
    parameter_set_types: frozenset[int]

    @classmethod
    def from_codec(cls, codec: av.VideoCodecContext) -> "NalSyntax | None":
        """Return the syntax of the packets of `codec`, or None for any other packet format."""
        record = codec.extradata or b""
        if len(record) < 23 or record[0] != 1:  # not a decoder configuration record
            return None
        if codec.name == "h264":
            return cls((record[4] & 3) + 1, 0, 31, *map(frozenset, ([5], [5], [7, 8])))
        if codec.name == "hevc":
            types = [19, 20], [19, 20, 21], [32, 33, 34]
            return cls((record[21] & 3) + 1, 1, 63, *map(frozenset, types))
        return None

    def read_unit_types(self, packet: av.Packet[av.VideoStream]) -> set[int]:
        """Return the types of the units in `packet`, or no type if their lengths are invalid."""
        content, offset, types = memoryview(packet), 0, set()
        while (start := offset + self.length_size) < len(content):
            if not (length := int.from_bytes(content[offset:start])):
                return set()
            types.add(content[start] >> self.type_shift & self.type_mask)
            offset = start + length
        return types if offset == len(content) else set()


def remove_redundant_dts(
    packets: Iterable[av.Packet[Any]], stream: av.VideoStream
) -> Iterator[av.Packet[Any]]:
    """Make the decoder time H.264 and HEVC frames by pts, once the pts show reordered frames.

    After one pts out of order, as at the splice point of concatenated files, FFmpeg gives each
    later frame the dts of the packet that releases it. That dts is too late if the packets in
    between are not decoded.
    """
    is_supported = NalSyntax.from_codec(stream.codec_context) is not None
    previous_pts, is_reordered = -inf, False
    for packet in packets:
        if is_supported and packet.stream is stream and packet.pts is not None:
            is_reordered |= packet.pts < previous_pts
            previous_pts = packet.pts
            if is_reordered:
                packet.dts = None
        yield packet
