"""Skipping of the frames that no other frame is predicted from."""

from collections import deque
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

import av

SKIPPABLE_FRAME_SECONDS = 0.11
"""A non-reference frame that is displayed for less than this may be skipped."""


def skip_non_reference_frames(
    packets: Iterable[av.Packet[Any]], stream: av.VideoStream
) -> Iterator[av.Packet[Any]]:
    """Make the decoder skip each packet of `stream` that is a short non-reference frame."""
    recent_times: deque[float] = deque(maxlen=16)  # in decoding order
    for packet in packets:
        if packet.stream is stream and packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            is_short = any(0 < other - time < SKIPPABLE_FRAME_SECONDS for other in recent_times)
            stream.codec_context.skip_frame = "NONREF" if is_short else "DEFAULT"
            recent_times.append(time)
        yield packet


def remove_redundant_dts(
    packets: Iterable[av.Packet[Any]], stream: av.VideoStream
) -> Iterator[av.Packet[Any]]:
    """Make the decoder time H.264 and HEVC frames by pts, once the pts show reordered frames.

    After one pts out of order, as at the splice point of concatenated files, FFmpeg gives each
    later frame the dts of the packet that releases it. That dts is too late if the packets in
    between are not decoded.
    """
    codec = stream.codec_context
    # Only MP4 and Matroska, whose extradata is a record of version 1, store a pts for each frame.
    is_supported = codec.name in ("h264", "hevc") and (codec.extradata or b"").startswith(b"\1")
    previous_pts, is_reordered = -inf, False
    for packet in packets:
        if is_supported and packet.stream is stream and packet.pts is not None:
            is_reordered |= packet.pts < previous_pts
            previous_pts = packet.pts
            if is_reordered:
                packet.dts = None
        yield packet
