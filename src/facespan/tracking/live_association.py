"""Association for live streams and pushed frames, whose tracks are reported before they end."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from facespan.templates import FaceTemplate
from facespan.tracking.association import TrackAssociator, find_coinciding
from facespan.tracking.config import MAX_GAP_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment, TimedFrame
from facespan.tracking.track import Track

_MAX_ENDED_COMPETITORS = 32  # bounds memory while one face stays in view indefinitely
_MIN_DECISIVE_QUALITY = 0.5  # below it, a low similarity does not show another person
_PROVISIONAL_DELAY_SECONDS = 0.2


class LiveAssociator(TrackAssociator):
    """Maintain tracks that cannot be merged once they are reported.

    A new track that may continue a lost one is tentative, and is not reported yet. A lost track is
    closed as soon as a reported one may be its face. Each template lists its competitors.
    """

    def __init__(self, frame_analyzer: FrameAnalyzer, config: TrackerConfig) -> None:
        super().__init__(frame_analyzer, config)
        self._ended_templates: deque[FaceTemplate] = deque(maxlen=_MAX_ENDED_COMPETITORS)

    def update_tracks(self, segment: Segment, detections: Sequence[FrameDetection]) -> None:
        """Update the tracks, and then resolve the tentative and the superseded ones."""
        super().update_tracks(segment, detections)
        self._resolve_tentative_tracks()
        self._close_superseded_tracks()

    def follow_tracks(self, frame: TimedFrame) -> bool:
        """Extend the visible tracks by local search, in place of `update_tracks`.

        Return False, with no track changed, if a face disappeared, changed or reached another face.
        """
        found: dict[Track, FrameDetection] = {}
        for track in self.visible_tracks:
            detection = self._local_search.follow_face(track.last_detection, frame)
            if not detection or find_coinciding(found.values(), detection.box):
                return False
            found[track] = detection
        for track, detection in found.items():
            track.add_detections([detection])
        self._detection_time = frame.time
        return True

    def number_visible_tracks(self) -> None:
        """Number the visible tracks that are not tentative, to report them in this frame."""
        for track in self.visible_tracks:
            if not track.predecessor:
                self._assign_numbers(track)
        self._close_superseded_tracks()

    def emit_provisional_templates(self) -> Iterator[FaceTemplate]:
        """Yield one provisional template for each track that has become old enough."""
        for track in self._tracks:
            if (
                not (track.has_provisional_result or track.predecessor)
                and track.last_detection.time - track.start >= _PROVISIONAL_DELAY_SECONDS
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

    def _open_track(self, track: Track) -> None:
        track.predecessor = self._find_predecessor(track)
        super()._open_track(track)

    def _build_template(self, track: Track, *, final: bool) -> FaceTemplate:
        template = super()._build_template(track, final=final)
        others = [
            other.build_template(final=False)
            for other in (*self._closed, *self._tracks)
            if other is not track and other.is_confirmed()
        ]
        competitors = tuple(filter(template.overlaps_in_time, (*self._ended_templates, *others)))
        if final:
            self._ended_templates.append(replace(template, snapshot=None))
        return replace(template, competitors=competitors)

    def _find_predecessor(self, track: Track) -> Track | None:
        """Return the lost track that a new one fails to match only narrowly, or through blur."""
        observation = track.observations[0]
        is_decisive = observation.quality.overall >= _MIN_DECISIVE_QUALITY
        candidates = {
            other.predecessor or other: similarity
            for other in self._tracks
            if (other.predecessor or other).number
            and other.can_resume_as(track)
            and (
                (similarity := other.compute_similarity(observation))
                >= self._thresholds.replacement
                or (not is_decisive and other.is_at(track.last_detection.box))
            )
        }
        return max(candidates, key=candidates.__getitem__, default=None)

    def _resolve_tentative_tracks(self) -> None:
        """Release each tentative track that can no longer be merged into its predecessor."""
        visible, available = self.visible_tracks, self.lost_tracks
        tentative = [track for track in self._tracks if track.predecessor]
        # Visible tracks come last, because each takes its predecessor from `available`.
        for track in sorted(tentative, key=lambda track: track in visible):
            if track.predecessor in visible and track not in visible:
                self._tracks.remove(track)  # the predecessor has resumed, and spans this track
            elif (
                track.predecessor not in available
                or track.last_detection.time - track.start >= MAX_GAP_SECONDS
            ):
                track.predecessor = None
            elif track in visible:
                available.remove(track.predecessor)

    def _close_superseded_tracks(self) -> None:
        """Close each lost track whose face may be that of a later one, so that it cannot resume."""
        visible = self.visible_tracks
        for track in visible:
            track.companions.update(visible)
        for track in self.lost_tracks:
            successors = [other for other in self._tracks if self._may_continue(other, track)]
            if successors:
                self._tracks.remove(track)
                start = min(successor.start for successor in successors)
                if start > track.start:
                    track.end = min(track.end, start)
                # An unreported track within the span of its successor would only duplicate it.
                if start > track.start or track.number is not None:
                    self._closed.append(track)

    def _may_continue(self, track: Track, lost_track: Track) -> bool:
        """Return whether `track` has the position or the appearance of `lost_track`."""
        return (
            track.last_detection.time > lost_track.last_detection.time
            and track.is_established
            and lost_track not in track.companions
            and (
                lost_track.is_at(track.first_box)
                or lost_track.is_at(track.last_detection.box)
                or lost_track.compute_similarity(track.observations[-1])
                >= self._thresholds.replacement
            )
        )
