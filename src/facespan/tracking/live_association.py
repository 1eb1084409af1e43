"""Association for live streams and pushed frames, whose tracks are reported before they end."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from facespan.templates import FaceTemplate
from facespan.tracking.association import TrackAssociator, find_coinciding
from facespan.tracking.config import (
    FILE_INTERVAL_SECONDS,
    MAX_GAP_SECONDS,
    MAX_MISSED_SECONDS,
    TrackerConfig,
)
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, TimedFrame
from facespan.tracking.track import Track, TrackState
from facespan.tracking.view_comparison import MIN_DECISIVE_QUALITY, compute_max_similarity

_MAX_ENDED_COMPETITORS = 32  # bounds memory while one face stays in view indefinitely
_PROVISIONAL_DELAY_SECONDS = 0.2


class LiveAssociator(TrackAssociator):
    """Maintain tracks that cannot be merged once they are reported.

    A new track that may continue a lost one is tentative, and is not reported yet. A lost track is
    closed as soon as a reported one may be its face. Each template lists its competitors.
    """

    def __init__(self, frame_analyzer: FrameAnalyzer, config: TrackerConfig) -> None:
        super().__init__(frame_analyzer, config)
        self._ended_templates: deque[FaceTemplate] = deque(maxlen=_MAX_ENDED_COMPETITORS)

    def follow_tracks(self, frame: TimedFrame) -> bool:
        """Extend the visible tracks by local search, in place of `update_tracks`.

        Return False, with no track changed, if a face disappeared, changed or reached another face.
        """
        found: dict[Track, FrameDetection] = {}
        search = self._local_search
        search.history.add_frame(frame)
        obstacles = self._predict_obstacles(frame.time)
        for track in self.visible_tracks:
            detection = search.follow_face(track.last_detection, frame, obstacles[track])
            if not detection or find_coinciding(found.values(), detection.box):
                return False
            found[track] = detection
        for track, detection in found.items():
            track.add_detections([detection])
        self._frame_time = frame.time
        return True

    def number_visible_tracks(self) -> None:
        """Number the visible tracks that are not tentative, to report them in this frame."""
        for track in self.visible_tracks:
            if not track.predecessor:
                self._assign_numbers(track)
        self._close_hidden_tracks()

    def emit_provisional_templates(self) -> Iterator[FaceTemplate]:
        """Yield one provisional template for each track that has become old enough."""
        for track in (*self.visible_tracks, *self.hidden_tracks):
            if (
                not (track.has_provisional_result or track.predecessor)
                and track.last_detection.time - track.start >= _PROVISIONAL_DELAY_SECONDS
                and not self._is_fragment(track)
            ):
                track.has_provisional_result = True
                yield self._build_template(track, final=False)

    def flush_open_tracks(self) -> Iterator[FaceTemplate]:
        """Close all tracks, each before the tentative track that follows it."""
        for track in self._tracks:
            if track.predecessor:
                track.predecessor.end = min(track.predecessor.end, track.start)
        yield from super().flush_open_tracks()
        self._ended_templates.clear()

    def _build_template(self, track: Track, *, final: bool) -> FaceTemplate:
        template = super()._build_template(track, final=final)
        others = [
            other.build_template(final=False)
            for other in self._tracks
            if other is not track and other.is_confirmed()
        ]
        competitors = tuple(filter(template.overlaps_in_time, (*self._ended_templates, *others)))
        if final:
            self._ended_templates.append(replace(template, snapshot=None))
        return replace(template, competitors=competitors)

    def _is_fragment(self, track: Track) -> bool:
        """A face that passes close to the camera is blurred, and often loses its track there."""
        if track.number or track.last_detection.time - track.start >= FILE_INTERVAL_SECONDS:
            return False
        others: list[FaceTemplate | Track] = [*self._ended_templates, *self.hidden_tracks]
        return any(
            track.has_only_poor_views
            or compute_max_similarity(other.observations, each) >= self._thresholds.replacement
            for other in others
            if other is not track
            and -MAX_MISSED_SECONDS <= track.start - (other.end or 0) <= MAX_GAP_SECONDS
            for each in track.observations
        )

    def _may_continue(self, hidden_track: Track, track: Track, similarity: float) -> bool:
        """Delay a new track only if it fails to match narrowly, or through a poor image."""
        is_decisive = track.observations[0].quality.overall >= MIN_DECISIVE_QUALITY
        return bool((hidden_track.predecessor or hidden_track).number) and (
            similarity >= self._thresholds.replacement
            or (not is_decisive and hidden_track.is_at(track.last_detection.box))
        )

    def _resolve_ended_track(self, track: Track, predecessor: Track) -> None:
        """Keep the track tentative, since it was reported under the number of `predecessor`."""

    def _resolve_tentative_tracks(self) -> None:
        """Also drop each ended tentative track that its resumed predecessor now spans."""
        ended = {track: track.predecessor for track in self.hidden_tracks}
        super()._resolve_tentative_tracks()
        visible, claimed = self.visible_tracks, set()
        for track, predecessor in ended.items():
            if predecessor in visible:
                self._tracks.remove(track)
        for track in visible:
            if track.predecessor in claimed:  # two visible faces cannot share a number
                track.predecessor = None
            claimed.add(track.predecessor)

    def _close_hidden_tracks(self) -> None:
        """Also end a superseded track where its successor starts, so that they do not overlap."""
        visible = self.visible_tracks
        for track in visible:
            track.companions.update(visible)
        for track in self.hidden_tracks:
            if starts := [
                other.start for other in self._tracks if self._supersedes_track(other, track)
            ]:
                track.state = TrackState.CLOSED
                if min(starts) > track.start:
                    track.end = min(track.end, *starts)
                elif track.number is None:  # it would only duplicate a part of its successor
                    self._tracks.remove(track)
        super()._close_hidden_tracks()

    def _supersedes_track(self, track: Track, hidden_track: Track) -> bool:
        """Return whether `track` has the position or the appearance of `hidden_track`."""
        return (
            track.last_detection.time > hidden_track.last_detection.time
            and track.is_established
            and hidden_track not in track.companions
            and (
                hidden_track.is_at(track.first_box)
                or hidden_track.is_at(track.last_detection.box)
                or hidden_track.compute_similarity(track.observations[-1])
                >= self._thresholds.replacement
            )
        )
