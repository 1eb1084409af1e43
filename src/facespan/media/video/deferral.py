"""Deferred decoding of the frames before a key frame.

No later frame depends on the tail of a group of pictures (GOP). Cameras write a key frame every
second or so, and the tracker seldom examines the half second before it. Such a tail is therefore
decoded only on request, by a second decoder that starts again at the previous key frame.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias, cast

import av

from facespan.concurrency import prefetch_in_order
from facespan.media.video.container import configure_decoder, has_large_frames
from facespan.media.video.frames import Frame, is_interlaced
from facespan.media.video.packets import NalSyntax, NonReferenceSkipper

Packet: TypeAlias = "av.Packet[Any]"

_GOP_SECONDS_RANGE = 0.35, 2.1  # a shorter GOP saves little, and a longer one is slow to repeat
_MAX_GROUP_PACKETS = 1024  # of all streams; bounds memory whatever the timestamps
_MAX_GROUP_BYTES = 64 << 20
_MAX_PENDING_TAILS = 64  # exceeds the delay of a decoder; bounds memory if it outputs nothing
_MIN_GOP_LENGTH_RATIO = 0.85  # to the longest recent GOP
_MIN_CUT_SIZE_RATIO = 1.3
_MAX_EXCESS_RATIO = 0.05  # of the decoded bytes in the long run, if all tails are requested


@dataclass
class _Tail:
    """The end of one GOP. The timestamps are in the time base of the stream."""

    start_pts: int
    key_pts: int
    packets: Sequence[Packet] = ()
    """All packets that the deferred frames need, or none if the tail is decoded at once."""


class TailDeferrer:
    """Withhold the tails of GOPs from the decoder of one stream.

    Only progressive H.264 and HEVC with large frames and length-prefixed units are deferred.
    """

    def __init__(self, stream: av.VideoStream, max_seconds: float) -> None:
        codec = stream.codec_context
        is_enabled = max_seconds and has_large_frames(codec) and not is_interlaced(codec)
        self._syntax = NalSyntax.from_codec(codec) if is_enabled else None
        self._stream, self._max_seconds = stream, max_seconds
        self._codec_name, self._extradata = codec.name, codec.extradata
        self._time_base = float(stream.time_base or 0)
        self._tails: deque[_Tail] = deque(maxlen=_MAX_PENDING_TAILS)
        self._idle_decoders: list[av.VideoCodecContext] = []  # requests can interleave
        self._recent_gop_lengths: deque[int] = deque(maxlen=4)
        self._has_in_band_parameters = self._has_new_extradata = False
        self._saved_byte_count = 0.0

    def filter_packets(self, packets: Iterable[Packet]) -> Iterator[Packet | None]:
        """Remove the packets of deferred frames."""
        if not (syntax := self._syntax):
            yield from packets
            return
        withheld: set[int] = set()
        for group, following in prefetch_in_order(
            self._split_at_key_frames(packets),
            lambda pending: (pending.popleft(), pending[0] if pending else []),
            lambda: 2,
        ):
            gop, next_gop = self._select_video(group), self._select_video(following)
            tail_packets = self._plan_tail(syntax, gop, next_gop)
            previous_withheld, withheld = withheld, set(map(id, tail_packets))
            yield from (
                p for p in group if id(p) not in withheld and id(p) not in previous_withheld
            )
            withheld &= set(map(id, next_gop))
            if tail_packets and syntax.idr_types.isdisjoint(syntax.read_unit_types(next_gop[0])):
                yield None

    def link_frames(self, previous: Frame | None, frame: Frame) -> None:
        """Set `key_frame_time` and `decode_deferred_frames` of the next output of the decoder."""
        pts = frame.decoded_frame.pts or 0
        while self._tails and self._tails[0].key_pts <= pts:
            tail = self._tails.popleft()
            if tail.packets and previous:
                times = {
                    other: frame.time + (other - pts) * self._time_base
                    for other in sorted({*_list_timestamps(tail.packets), pts})
                    if (previous.decoded_frame.pts or 0) < other <= pts
                }
                times = {other: time for other, time in times.items() if time > previous.time}
                previous.end_time = min(times.values(), default=frame.time)
                previous.skipped_seconds = 0
                frame.decode_deferred_frames = partial(self._decode_tail, tail, times, previous)
        if self._tails and self._tails[0].start_pts <= pts:
            frame.key_frame_time = frame.time + (self._tails[0].key_pts - pts) * self._time_base

    def _split_at_key_frames(self, packets: Iterable[Packet]) -> Iterator[list[Packet]]:
        group: list[Packet] = []
        byte_count = 0
        try:
            for packet in packets:
                is_full = len(group) == _MAX_GROUP_PACKETS or byte_count > _MAX_GROUP_BYTES
                if is_full or (packet.stream is self._stream and packet.is_keyframe):
                    yield group
                    group, byte_count = [], 0
                group.append(packet)
                byte_count += packet.size
        except Exception:
            yield group
            raise
        yield group

    def _select_video(self, packets: Iterable[Packet]) -> list[Packet]:
        return [packet for packet in packets if packet.stream is self._stream and packet.size]

    def _plan_tail(
        self, syntax: NalSyntax, gop: list[Packet], next_gop: list[Packet]
    ) -> list[Packet]:
        """Record the tail of `gop`, and return the packets of both GOPs to withhold."""
        if not self._is_deferrable(syntax, gop, next_gop):
            return []
        gop_pts, key_pts = _list_timestamps(gop), next_gop[0].pts or 0
        tail = _Tail(key_pts - int(self._max_seconds / self._time_base), key_pts)
        self._tails.append(tail)
        self._saved_byte_count += _MAX_EXCESS_RATIO * _count_bytes(gop)
        # A requested tail costs its whole GOP, so deferral pauses while it has a net loss.
        if self._saved_byte_count < 0:
            return []
        latest_pts = list(accumulate(gop_pts, max))
        last_pts = next((pts for pts in latest_pts if pts >= tail.start_pts), key_pts)
        # In an open GOP, leading frames follow the key frame in decoding order only.
        leading = [packet for packet in next_gop if (packet.pts or 0) < key_pts]
        withheld = [p for p, pts in zip(gop, latest_pts, strict=True) if pts > last_pts]
        if not withheld or min(_list_timestamps(withheld)) < last_pts:
            return []
        own_packets = [p for p, pts in zip(gop, gop_pts, strict=True) if pts >= gop_pts[0]]
        tail.packets = [*own_packets, next_gop[0], *leading] if leading else own_packets
        self._saved_byte_count += _count_bytes(withheld + leading)
        return withheld + leading

    def _is_deferrable(self, syntax: NalSyntax, gop: list[Packet], next_gop: list[Packet]) -> bool:
        """Return whether `gop` is intact and of regular length, and both GOPs decode alone."""
        if not gop or not next_gop:
            return False
        key_types, *other_types = map(syntax.read_unit_types, gop)
        next_key_types = syntax.read_unit_types(next_gop[0])
        self._has_in_band_parameters |= any(
            types & syntax.parameter_set_types for types in (key_types, *other_types)
        )
        self._has_new_extradata |= any(packet.has_sidedata("new_extradata") for packet in gop)
        self._recent_gop_lengths.append(len(gop))
        min_seconds, max_seconds = _GOP_SECONDS_RANGE
        seconds = ((next_gop[0].pts or 0) - (gop[0].pts or 0)) * self._time_base
        return bool(
            min_seconds <= seconds <= max_seconds
            # The tracker needs the tail at a cut, where an encoder often ends the GOP early.
            and len(gop) >= _MIN_GOP_LENGTH_RATIO * max(self._recent_gop_lengths)
            and not _may_have_late_cut(gop)
            and all(
                p.pts is not None and not (p.is_corrupt or p.is_discard) for p in gop + next_gop
            )
            and self._has_presentation_order(gop, next_gop[0])
            and key_types & syntax.random_access_types
            and next_key_types & syntax.random_access_types
            and all(types and not types & syntax.parameter_set_types for types in other_types)
            # The second decoder has seen only the parameter sets of the header.
            and (not self._has_in_band_parameters or syntax.parameter_set_types <= key_types)
            and not self._has_new_extradata
        )

    def _has_presentation_order(self, gop: list[Packet], next_key_packet: Packet) -> bool:
        """Return whether the pts give the order in which the decoder outputs the frames."""
        gop_pts = _list_timestamps(gop)
        # A muxer that receives no pts, as from a raw stream, numbers B-frames in decoding order.
        may_be_dts = self._stream.codec_context.has_b_frames and gop_pts == sorted(gop_pts)
        return not may_be_dts and max(gop_pts) < (next_key_packet.pts or 0)

    def _create_decoder(self) -> av.VideoCodecContext:
        codec = cast(av.VideoCodecContext, av.CodecContext.create(self._codec_name, "r"))
        codec.extradata = self._extradata
        configure_decoder(codec, use_threads=True)
        return codec

    def _decode_tail(
        self, tail: _Tail, times: dict[int, float], previous: Frame
    ) -> Iterator[Frame]:
        """Decode the frames of `times`, which maps each pts up to the key frame to its time."""
        self._saved_byte_count -= _count_bytes(tail.packets)
        end_times = dict(zip(times, list(times.values())[1:], strict=False))
        codec = self._idle_decoders.pop() if self._idle_decoders else self._create_decoder()
        skipper = NonReferenceSkipper(codec)
        for packet in (*tail.packets, None):
            if packet is not None:
                skipper.configure_decoder(packet)
            with suppress(av.FFmpegError):  # a missing frame only coarsens the ends of tracks
                for decoded in codec.decode(packet):
                    if (pts := decoded.pts or 0) in end_times:
                        yield previous.create_successor(decoded, times[pts], end_times[pts])
        codec.flush_buffers()
        self._idle_decoders.append(codec)


def _may_have_late_cut(gop: Sequence[Packet]) -> bool:
    """Return whether a packet in or near the tail far exceeds all earlier predicted frames."""
    sizes = [packet.size for packet in gop[1:]]
    pairs = list(zip(accumulate(sizes, max), sizes[1:], strict=False))
    # At the start, sizes grow as rate control recovers from the key frame.
    return any(size > _MIN_CUT_SIZE_RATIO * largest for largest, size in pairs[len(pairs) // 3 :])


def _count_bytes(packets: Iterable[Packet]) -> int:
    return sum(packet.size for packet in packets)


def _list_timestamps(packets: Iterable[Packet]) -> list[int]:
    return [packet.pts or 0 for packet in packets]
