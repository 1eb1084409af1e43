"""The pass that finds the masks of an image or a video, and what to check about them."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.batching import split_batches
from facespan.detection.haar_cascade import HaarCascadeDetector
from facespan.identification.identifier import Identifier
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.sources.source import Source
from facespan.redaction.association import Track, associate_faces, is_confirmed
from facespan.redaction.labels import Label, apply_label
from facespan.redaction.mask_paths import create_masks
from facespan.redaction.masks import FileMasks, Mask
from facespan.redaction.moments import find_moments
from facespan.redaction.people import MaskedPerson, group_tracks
from facespan.redaction.records import ReviewItem
from facespan.redaction.scanning import Scan, scan_source
from facespan.redaction.selection import PersonSelection
from facespan.redaction.verification import mark_fading_faces

_BATCH_FRAMES = 1024


@dataclass(frozen=True)
class FoundMasks:
    """The masks of one source, with the fields of its `RedactionResult` and its `people`."""

    entry: FileMasks
    review_items: tuple[ReviewItem, ...]
    hidden_count: int
    visible_count: int
    people: tuple[MaskedPerson, ...] = ()


@dataclass(frozen=True)
class MaskFinder:
    """Finds a mask for every face. All are hidden, unless `selection` leaves some visible.

    With `identifier` instead of `selection`, it also groups the masks by person.
    """

    analyzer: FaceAnalyzer
    find_labels: Callable[[Source, bytes], list[Label]] = lambda _source, _digest: []
    selection: PersonSelection | None = None
    identifier: Identifier | None = None

    def find_masks(
        self, source: Source, progress: Callable[[float], None] = lambda _: None
    ) -> FoundMasks:
        """Scan `source` and compute its masks. `progress` receives the fraction of a video."""
        digest, embed = source.compute_digest(), bool(self.selection or self.identifier)
        scans = scan_source(self.analyzer, source, progress, embed=embed)
        file = os.fsencode(source.file or f"input-{source.index}").decode(errors="replace")
        entry = FileMasks(file=file, sha256=digest.hex(), masks=())
        return self.plan_masks(entry, scans, self.find_labels(source, digest))

    def plan_masks(
        self, entry: FileMasks, scans: Sequence[Scan], labels: Sequence[Label] = ()
    ) -> FoundMasks:
        """Fill `entry` with the masks of the scanned pages, or of the scanned video."""
        thresholds = IdentityThresholds.from_engine(self.analyzer.engine)
        candidates = {scan: self._decide_tracks(scan, labels) for scan in scans}
        tracks = {s: [track for track in candidates[s] if is_confirmed(track, s)] for s in scans}
        is_hidden = [
            all(face.state == "hidden" for face in track)
            for track in chain(*tracks.values())
            if any(face.is_confident for face in track)
        ]
        items = [item for s in scans for item in find_moments(candidates[s], s, self.selection)]
        if isinstance(self.analyzer.engine.detector, HaarCascadeDetector):
            items.insert(0, ReviewItem("weak_detector"))
        groups = group_tracks(self.identifier, entry, tracks) if self.identifier else {}
        masks: list[Mask] = []
        mask_ids: dict[MaskedPerson, list[int]] = defaultdict(list)
        for scan in scans:
            for track in tracks[scan] if self.selection or self.identifier else ():
                mark_fading_faces(track, scan, thresholds)
            for track, mask in ((t, m) for t in tracks[scan] for m in create_masks(t, scan)):
                fields = {"id": len(masks) + 1, "page": scan.page, "name": _find_name(track, mask)}
                if not mask.hidden and (person := groups.get(track[0])):
                    mask_ids[person].append(len(masks) + 1)
                    fields["name"] = person.name
                fields["hidden"] = mask.hidden or self.selection is None
                masks.append(mask.model_copy(update=fields))
        return FoundMasks(
            entry.model_copy(update={"masks": tuple(masks)}),
            tuple(items),
            sum(is_hidden),
            len(is_hidden) - sum(is_hidden),
            tuple(replace(person, mask_ids=tuple(ids)) for person, ids in mask_ids.items()),
        )

    def _decide_tracks(self, scan: Scan, labels: Sequence[Label]) -> list[Track]:
        tracks, thresholds = [], IdentityThresholds.from_engine(self.analyzer.engine)
        if self.selection:
            for batch in split_batches(scan.frames, _BATCH_FRAMES):
                self.selection.name_faces(batch)
        for label in labels:
            apply_label(scan, label, self.selection)
        for shot in scan.shots:
            tracks += associate_faces(scan.frames[shot.start : shot.stop], thresholds)
        if self.selection:
            for track in tracks:
                self.selection.decide_track(track, scan.frames)
        return tracks


def _find_name(track: Track, mask: Mask) -> str | None:
    """Return the name that most confident faces of `track` in the state of `mask` have."""
    names = [f.name for f in track if f.is_confident and (f.state == "hidden") == mask.hidden]
    return next((name for name in {*names} if 2 * names.count(name) > len(names)), None)
