"""Records as output rows. The keys are the public JSON keys and CSV columns, in column order."""

import time
from collections.abc import Iterable

from facespan.records import (
    IndexedFace,
    IndexedFile,
    Person,
    Sample,
    Sighting,
    VerificationResult,
)

VERIFICATION_COLUMNS = ("result", "score", "threshold", "reason")
PERSON_COLUMNS = ("id", "name", "samples")
SAMPLE_COLUMNS = ("id", "file", "time", "cropped", "has_crop")
INDEXED_FILE_COLUMNS = ("id", "file", "faces", "expires")
CLUSTER_FACE_COLUMNS = ("cluster", "id", "file", "box", "start", "end", "time")


def serialize_record(
    record: Person | Sample | VerificationResult, columns: Iterable[str]
) -> dict[str, object]:
    """Return the row of `record`, whose attributes have the names of `columns`."""
    return {column: getattr(record, column) for column in columns}


def serialize_indexed_file(record: IndexedFile) -> dict[str, object]:
    """Return the `kept` row of `record`, with the expiry as an ISO 8601 UTC timestamp."""
    expires = record.expires and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.expires))
    return {"id": record.id, "file": record.file, "faces": record.faces, "expires": expires}


def serialize_cluster_face(cluster_id: int, record: IndexedFace) -> dict[str, object]:
    """Return the `cluster` row of `record`, a face of the cluster `cluster_id`."""
    return {
        "cluster": cluster_id,
        "id": record.id,
        "file": record.file,
        "box": record.box,
        "start": record.start,
        "end": record.end,
        "time": record.time,
    }


def serialize_table_sighting(sighting: Sighting) -> dict[str, object]:
    """Return the table row of `sighting`, in which the candidates are text."""
    candidates = ", ".join(f"{each.name} {each.score:.3f}" for each in sighting.candidates)
    return sighting.as_dict() | {"candidates": candidates or None}
