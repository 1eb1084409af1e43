"""Face recognition of enrolled people in images and video, on a CPU."""

from typing import TYPE_CHECKING

from facespan.errors import (
    ConflictError,
    DataError,
    EngineError,
    FacespanError,
    GalleryError,
    LimitError,
    MediaError,
    NotFoundError,
    UsageError,
)
from facespan.lazy_imports import create_member_loader
from facespan.records import (
    AnalyzedFace,
    Attendance,
    Box,
    Candidate,
    Cluster,
    EnrollmentFailure,
    EnrollmentResult,
    FaceDetection,
    IndexedFace,
    IndexedFile,
    IndexedPath,
    Person,
    Sample,
    SelectedFace,
    Sighting,
    SourceStatus,
    VerificationResult,
)

if TYPE_CHECKING:
    from facespan.analysis.analyzer import FaceAnalyzer
    from facespan.collection.file_copies import CopyResult
    from facespan.collection.records import (
        FaceLabels,
        FacePage,
        IndexResult,
        LabelChange,
        RemovalCounts,
        XmpExportResult,
    )
    from facespan.evaluation import evaluate
    from facespan.gallery import Gallery, verify
    from facespan.identification.face_tracker import FaceTracker
    from facespan.output.appearances import PersonSummary, summarize_sightings
    from facespan.output.reel import ReelResult, write_reel
    from facespan.output.subtitles import format_srt
    from facespan.output.timeline import format_timeline
    from facespan.redaction import RedactionResult, ReviewItem, redact_files

__version__ = "0.3.0"
__all__ = [
    "AnalyzedFace",
    "Attendance",
    "Box",
    "Candidate",
    "Cluster",
    "ConflictError",
    "CopyResult",
    "DataError",
    "EngineError",
    "EnrollmentFailure",
    "EnrollmentResult",
    "FaceAnalyzer",
    "FaceDetection",
    "FaceLabels",
    "FacePage",
    "FaceTracker",
    "FacespanError",
    "Gallery",
    "GalleryError",
    "IndexResult",
    "IndexedFace",
    "IndexedFile",
    "IndexedPath",
    "LabelChange",
    "LimitError",
    "MediaError",
    "NotFoundError",
    "Person",
    "PersonSummary",
    "RedactionResult",
    "ReelResult",
    "RemovalCounts",
    "ReviewItem",
    "Sample",
    "SelectedFace",
    "Sighting",
    "SourceStatus",
    "UsageError",
    "VerificationResult",
    "XmpExportResult",
    "evaluate",
    "format_srt",
    "format_timeline",
    "redact_files",
    "summarize_sightings",
    "verify",
    "write_reel",
]
# `import facespan` loads neither NumPy nor OpenCV.
_LAZY_MODULES = {
    "CopyResult": "facespan.collection.file_copies",
    "FaceAnalyzer": "facespan.analysis.analyzer",
    "FaceLabels": "facespan.collection.records",
    "FacePage": "facespan.collection.records",
    "FaceTracker": "facespan.identification.face_tracker",
    "Gallery": "facespan.gallery",
    "IndexResult": "facespan.collection.records",
    "LabelChange": "facespan.collection.records",
    "PersonSummary": "facespan.output.appearances",
    "RedactionResult": "facespan.redaction",
    "ReelResult": "facespan.output.reel",
    "RemovalCounts": "facespan.collection.records",
    "ReviewItem": "facespan.redaction",
    "XmpExportResult": "facespan.collection.records",
    "evaluate": "facespan.evaluation",
    "format_srt": "facespan.output.subtitles",
    "format_timeline": "facespan.output.timeline",
    "redact_files": "facespan.redaction",
    "summarize_sightings": "facespan.output.appearances",
    "verify": "facespan.gallery",
    "write_reel": "facespan.output.reel",
}
__getattr__ = create_member_loader(__name__, _LAZY_MODULES)


def __dir__() -> list[str]:
    """Include the lazily imported names, for completion in interactive shells."""
    return sorted({*globals(), *__all__})
