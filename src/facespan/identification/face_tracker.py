"""Tracking and identification of frames from the caller's own capture loop."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import UsageError
from facespan.identification.identifier import Identifier
from facespan.identification.probe import Origin, Probe
from facespan.media.pixels import ChannelOrder, convert_to_rgb
from facespan.records import Sighting
from facespan.templates import FaceTemplate
from facespan.tracking.incremental import IncrementalTracker
from facespan.tracking.track import Track

_MAX_TIMESTAMP = 1e11  # above any Unix time in seconds, and far from losing millisecond precision


class FaceTracker:
    """Tracks and names the faces of one sequence of frames. `Gallery.create_tracker` creates it.

    Use one tracker for each camera, from one thread at a time.
    """

    def __init__(
        self, identifier: Identifier, on_track_end: Callable[[Sighting], object] | None
    ) -> None:
        self._identifier, self._on_track_end = identifier, on_track_end
        self._tracker = IncrementalTracker(FaceAnalyzer(identifier.engine))
        self._sightings: dict[Track, Sighting] = {}

    def update(
        self,
        frame: NDArray[Any],
        timestamp: float | None = None,
        *,
        channel_order: ChannelOrder = "rgb",
    ) -> list[Sighting]:
        """Track the faces of the next frame.

        Parameters
        ----------
        frame : ndarray of shape (height, width, 3)
            An upright color, gray or RGBA image. It is copied, so its buffer can be reused.
        timestamp : float, optional
            The time of the frame in seconds, from any origin; `time.monotonic()` by default. A
            repeated or decreasing value counts as one frame after the previous one.
        channel_order : {"rgb", "bgr"}, default "rgb"
            The order of the color channels. OpenCV uses "bgr".

        Returns
        -------
        list of Sighting
            One for each face, from left to right, with `final=False`. `box` and `time` are those of
            this frame, and `name` is the match of the whole track so far.

        Raises
        ------
        UsageError
            If `frame` is not an array, or `timestamp` or `channel_order` is invalid.
        MediaError
            If `frame` has an unsupported shape or data type. The tracks are unchanged.
        """
        if not isinstance(frame, np.ndarray):
            raise UsageError(f"frame must be a NumPy array, got {type(frame).__name__}")
        timestamp = time.monotonic() if timestamp is None else timestamp
        if not (isinstance(timestamp, Real) and math.fabs(timestamp) < _MAX_TIMESTAMP):
            raise UsageError(
                f"timestamp must be a number of seconds below {_MAX_TIMESTAMP:g}, got {timestamp!r}"
            )
        pixels = convert_to_rgb(frame, channel_order)
        pixels = pixels.copy() if np.may_share_memory(pixels, frame) else pixels

        has_detected = self._tracker.add_frame(pixels, float(timestamp))
        associator = self._tracker.associator
        tracks = sorted(associator.visible_tracks, key=lambda track: track.last_detection.box)
        if has_detected or any(track not in self._sightings for track in tracks):
            templates = [track.build_template(final=False) for track in tracks]
            origin = Origin()
            rows = self._identifier.identify_probes([Probe(each, origin) for each in templates])
            self._sightings = dict(zip(tracks, rows, strict=True))
        for template in list(associator.pop_closed_templates()):
            if self._on_track_end:
                self._on_track_end(*self._identify_ended([template]))
        return [
            replace(
                self._sightings[track],
                # A tentative track has its predecessor's number, but only the name that it matches.
                track=(track.predecessor or track).number,
                box=track.last_detection.box,
                time=round(track.last_detection.time, 3),
                end=round(track.end, 3),
            )
            for track in tracks
        ]

    def flush(self) -> list[Sighting]:
        """End open tracks, and return each result with the `box` and `time` of its best frame.

        Tracks that ended earlier were passed to `on_track_end`. A new sequence can then start.
        """
        return self._identify_ended(self._tracker.flush_tracks())

    def _identify_ended(self, templates: Iterable[FaceTemplate]) -> list[Sighting]:
        # No player seeks in pushed frames, so `time` is the caller's own timestamp.
        return [
            replace(
                self._identifier.identify_probes([Probe(template, Origin())])[0],
                time=round(template.observations[0].time or 0.0, 3),
            )
            for template in templates
        ]
