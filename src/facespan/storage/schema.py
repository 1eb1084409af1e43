"""The SQL schema of a gallery, as the sequence of migrations that builds it.

Table and column names are part of the stored format. `descriptor` holds an embedding, `poise` a
pose and illumination score, `spaces` the scoring models, `kept_*` the collection, `looks` packed
face observations, `lot` a cohort sampling key and `unscrubbed` the count of pending vacuums.
"""

import re
from collections.abc import Callable

from facespan.storage.backends.base import Database
from facespan.storage.path_store import migrate_absolute_paths
from facespan.storage.people import fill_name_keys

MigrationStep = str | Callable[[Database], None]
"""A function that converts rows, or SQL statements separated by semicolons.

The SQL may use the column types `{key}`, `{bytes}` and `{vector}`.
"""

_FORMAT_1 = """
CREATE TABLE gallery (
    revision BIGINT NOT NULL,
    unscrubbed BIGINT NOT NULL,
    engine_name TEXT, engine_reference {bytes}, engine_identity TEXT,
    engine_threshold DOUBLE PRECISION
);
INSERT INTO gallery (revision, unscrubbed) VALUES (0, 0);

CREATE TABLE counters (name TEXT PRIMARY KEY, last BIGINT NOT NULL);
INSERT INTO counters VALUES ('people', 0), ('samples', 0), ('spaces', 0),
    ('kept_files', 0), ('kept_faces', 0), ('clusters', 0);

CREATE TABLE people (id {key}, name TEXT NOT NULL UNIQUE);

CREATE TABLE samples (
    id {key},
    person BIGINT NOT NULL REFERENCES people ON DELETE CASCADE,
    descriptor {vector} NOT NULL,
    digest {bytes},
    file {bytes},
    time DOUBLE PRECISION,
    cropped BOOLEAN NOT NULL,
    poise DOUBLE PRECISION NOT NULL
);
CREATE INDEX samples_of_person ON samples (person);

CREATE TABLE crops (
    sample BIGINT PRIMARY KEY REFERENCES samples ON DELETE CASCADE,
    x INTEGER NOT NULL, y INTEGER NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    jpeg {bytes} NOT NULL
);

CREATE TABLE spaces (id {key}, method TEXT NOT NULL, arrays {bytes} NOT NULL);

CREATE TABLE space_people (
    space BIGINT NOT NULL REFERENCES spaces ON DELETE CASCADE,
    name TEXT NOT NULL
);

CREATE TABLE kept_files (
    id {key},
    digest {bytes} NOT NULL,
    cropped BOOLEAN NOT NULL,
    file {bytes},
    expires DOUBLE PRECISION,
    UNIQUE (digest, cropped)
);
CREATE INDEX kept_files_by_expiry ON kept_files (expires);

CREATE TABLE clusters (id {key}, named BOOLEAN NOT NULL);

CREATE TABLE kept_faces (
    id {key},
    kept_file BIGINT NOT NULL REFERENCES kept_files ON DELETE CASCADE,
    cluster BIGINT REFERENCES clusters ON DELETE SET NULL,
    prominence DOUBLE PRECISION NOT NULL,
    start DOUBLE PRECISION, finish DOUBLE PRECISION, track INTEGER,
    looks {bytes} NOT NULL,
    descriptors {bytes} NOT NULL
);
CREATE INDEX kept_faces_of_file ON kept_faces (kept_file);
CREATE INDEX kept_faces_of_cluster ON kept_faces (cluster);

CREATE TABLE kept_crops (
    face BIGINT NOT NULL REFERENCES kept_faces ON DELETE CASCADE,
    look INTEGER NOT NULL,
    x INTEGER NOT NULL, y INTEGER NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    jpeg {bytes} NOT NULL,
    PRIMARY KEY (face, look)
);

CREATE TABLE index_state (
    people BIGINT NOT NULL, built_for BIGINT NOT NULL, cutoff DOUBLE PRECISION NOT NULL
);
CREATE TABLE index_quantiser (arrays {bytes} NOT NULL);
CREATE TABLE index_blocks (id {key}, codes {bytes} NOT NULL);
CREATE TABLE index_cohort (id {key}, lot DOUBLE PRECISION NOT NULL);
CREATE INDEX index_cohort_in_order ON index_cohort (lot);

CREATE TABLE changes (person BIGINT PRIMARY KEY, revision BIGINT NOT NULL);
CREATE INDEX changes_in_order ON changes (revision)
"""

# A NULL quality has not been measured. The gallery layer measures it from the crop, and the partial
# index finds those samples without scanning imported embeddings, which have no digest.
_FORMAT_2_QUALITY = """
ALTER TABLE samples ADD COLUMN quality DOUBLE PRECISION;
CREATE INDEX samples_without_quality ON samples (id) WHERE quality IS NULL AND digest IS NOT NULL;
ALTER TABLE kept_faces ADD COLUMN qualities {bytes};
CREATE INDEX kept_faces_without_quality ON kept_faces (id) WHERE qualities IS NULL
"""

_FORMAT_2_NAME_KEYS = """
ALTER TABLE people ADD COLUMN name_key TEXT;
CREATE INDEX people_by_name_key ON people (name_key) WHERE name_key IS NOT NULL
"""

# Labels refer to content digests and not to `kept_*` rows, which can always be computed again.
_FORMAT_2_COLLECTION = """
CREATE TABLE labeled_faces (
    id {key},
    person BIGINT REFERENCES people ON DELETE CASCADE,
    ignored BOOLEAN NOT NULL DEFAULT FALSE,
    origin TEXT NOT NULL,
    imported BOOLEAN NOT NULL DEFAULT FALSE,
    enrolled BOOLEAN NOT NULL DEFAULT FALSE,
    descriptor {bytes}
);
CREATE INDEX labeled_faces_of_person ON labeled_faces (person);

CREATE TABLE rejections (
    labeled_face BIGINT NOT NULL REFERENCES labeled_faces ON DELETE CASCADE,
    person BIGINT NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (labeled_face, person)
);
CREATE INDEX rejections_of_person ON rejections (person);

CREATE TABLE label_regions (
    labeled_face BIGINT NOT NULL REFERENCES labeled_faces ON DELETE CASCADE,
    digest {bytes} NOT NULL,
    file {bytes},
    x INTEGER NOT NULL, y INTEGER NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    page INTEGER, start DOUBLE PRECISION, finish DOUBLE PRECISION,
    PRIMARY KEY (labeled_face, digest)
);
CREATE INDEX label_regions_by_digest ON label_regions (digest);
CREATE INDEX label_regions_by_file ON label_regions (file);
CREATE INDEX label_regions_by_box ON label_regions (x, y, width, height);

CREATE TABLE label_crops (
    labeled_face BIGINT PRIMARY KEY REFERENCES labeled_faces ON DELETE CASCADE,
    cropped BOOLEAN NOT NULL,
    x INTEGER NOT NULL, y INTEGER NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    jpeg {bytes} NOT NULL
);

CREATE TABLE kept_paths (
    path {bytes} PRIMARY KEY,
    kept_file BIGINT NOT NULL REFERENCES kept_files ON DELETE CASCADE,
    status {bytes} NOT NULL
);
CREATE INDEX kept_paths_of_file ON kept_paths (kept_file);

ALTER TABLE kept_files ADD COLUMN erased BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE kept_faces ADD COLUMN ordinal INTEGER NOT NULL DEFAULT 0;
ALTER TABLE kept_faces ADD COLUMN page INTEGER;
ALTER TABLE kept_faces ADD COLUMN cluster_revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE kept_faces ADD COLUMN labeled_face BIGINT REFERENCES labeled_faces ON DELETE SET NULL;
CREATE INDEX kept_faces_of_labeled_face ON kept_faces (labeled_face);
CREATE INDEX samples_by_digest ON samples (digest) WHERE digest IS NOT NULL;

DELETE FROM clusters WHERE named;
ALTER TABLE clusters DROP COLUMN named;
INSERT INTO counters VALUES ('labeled_faces', 0), ('cluster_revisions', 0)
"""

_FORMAT_2_NEIGHBORS = """
CREATE TABLE face_neighbors (
    face {key} REFERENCES kept_faces ON DELETE CASCADE,
    neighbors {bytes} NOT NULL
)
"""

# The version of a path that was last imported, and checksums of the names that XMP has for a face.
_FORMAT_2_XMP = """
ALTER TABLE kept_paths ADD COLUMN xmp_signature {bytes};
ALTER TABLE labeled_faces ADD COLUMN xmp_names {bytes}
"""

_FORMAT_2_METADATA = "ALTER TABLE people ADD COLUMN metadata TEXT"

_FORMAT_3 = """
-- `former_names` has the checksums of renamed people's names, and of erased ones with no person.
-- `xmp_exports` has the IDs that sidecars record with each region that this gallery wrote.
CREATE TABLE former_names (
    name_hash BIGINT PRIMARY KEY,
    person BIGINT REFERENCES people ON DELETE CASCADE
);
CREATE INDEX former_names_of_person ON former_names (person);

CREATE TABLE xmp_exports (id BIGINT PRIMARY KEY);

CREATE TABLE xmp_suggestions (
    face BIGINT PRIMARY KEY REFERENCES kept_faces ON DELETE CASCADE,
    name TEXT NOT NULL
);

DROP TABLE face_neighbors;

CREATE TABLE face_linkage (
    face {key} REFERENCES kept_faces ON DELETE CASCADE,
    linkage_cluster BIGINT NOT NULL,
    parent_cluster BIGINT,
    representative BOOLEAN NOT NULL
);
CREATE INDEX face_linkage_by_cluster ON face_linkage (linkage_cluster, representative);
CREATE INDEX face_linkage_by_parent ON face_linkage (parent_cluster);

-- `captured_at` is ISO 8601 text of any precision, and `date_signature` the version of a path that
-- it was read from. A `drawn` face stands for a label at which no face was detected.
ALTER TABLE kept_files ADD COLUMN captured_at TEXT;
CREATE INDEX kept_files_by_date ON kept_files (captured_at);
ALTER TABLE kept_paths ADD COLUMN date_signature {bytes};
ALTER TABLE kept_faces ADD COLUMN drawn BOOLEAN NOT NULL DEFAULT FALSE;

-- `merged_samples` has the samples that a merge dropped, because `original` has the same embedding.
-- An `unlisted` face was omitted from the last listing of its cluster, and a face with a
-- `former_cluster` was left out when that cluster was labeled.
CREATE TABLE merges (
    id {key},
    person BIGINT NOT NULL REFERENCES people ON DELETE CASCADE,
    name TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX merges_of_person ON merges (person);

CREATE TABLE merged_samples (
    id {key},
    merge_id BIGINT NOT NULL REFERENCES merges ON DELETE CASCADE,
    original BIGINT NOT NULL REFERENCES samples ON DELETE CASCADE,
    digest {bytes}, file {bytes}, time DOUBLE PRECISION, cropped BOOLEAN NOT NULL,
    poise DOUBLE PRECISION NOT NULL, quality DOUBLE PRECISION,
    x INTEGER, y INTEGER, width INTEGER, height INTEGER, jpeg {bytes}
);
CREATE INDEX merged_samples_by_original ON merged_samples (original);

ALTER TABLE kept_faces ADD COLUMN unlisted BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE kept_faces ADD COLUMN former_cluster BIGINT;
CREATE INDEX kept_faces_by_former_cluster ON kept_faces (former_cluster)
    WHERE former_cluster IS NOT NULL;

-- The best frame of a live track. `scrub_due` is when the traces of expired ones are to be removed.
CREATE TABLE kept_frames (
    kept_file BIGINT PRIMARY KEY REFERENCES kept_files ON DELETE CASCADE,
    expires DOUBLE PRECISION NOT NULL,
    jpeg {bytes} NOT NULL
);
ALTER TABLE gallery ADD COLUMN scrub_due DOUBLE PRECISION;

-- The arguments of `index`. `root` is the canonical form of `path`, and `exclusions` a JSON array.
CREATE TABLE kept_arguments (
    root {bytes} PRIMARY KEY,
    path {bytes} NOT NULL,
    exclusions TEXT NOT NULL, cropped BOOLEAN NOT NULL, xmp BOOLEAN NOT NULL
);

-- Times are Unix times. `event_receivers.event` is the last event that a receiver acknowledged.
CREATE TABLE attendance (
    id {key},
    person BIGINT REFERENCES people ON DELETE SET NULL,
    face BIGINT UNIQUE REFERENCES kept_faces ON DELETE SET NULL,
    start DOUBLE PRECISION NOT NULL, finish DOUBLE PRECISION NOT NULL
);
CREATE INDEX attendance_of_person ON attendance (person);
CREATE INDEX attendance_by_time ON attendance (finish, start);

CREATE TABLE camera_events (
    id {key},
    type TEXT NOT NULL, camera TEXT NOT NULL,
    start DOUBLE PRECISION NOT NULL, finish DOUBLE PRECISION,
    sighting BIGINT, score DOUBLE PRECISION, face BIGINT, error TEXT,
    person BIGINT REFERENCES people ON DELETE CASCADE
);
CREATE INDEX camera_events_of_person ON camera_events (person);
CREATE INDEX camera_events_of_camera ON camera_events (camera, type, id);

CREATE TABLE cameras (
    name TEXT PRIMARY KEY, state TEXT NOT NULL, start DOUBLE PRECISION NOT NULL, error TEXT
);
CREATE TABLE event_receivers (name TEXT PRIMARY KEY, event BIGINT NOT NULL);
INSERT INTO counters VALUES ('attendance', 0), ('camera_events', 0)
"""

MIGRATIONS: dict[int, tuple[MigrationStep, ...]] = {
    1: (_FORMAT_1,),
    2: (
        _FORMAT_2_QUALITY,
        _FORMAT_2_NAME_KEYS,
        fill_name_keys,
        _FORMAT_2_METADATA,
        _FORMAT_2_COLLECTION,
        migrate_absolute_paths,
        _FORMAT_2_XMP,
        _FORMAT_2_NEIGHBORS,
    ),
    3: (_FORMAT_3,),
}
"""The steps that produce each format from the previous one. A new gallery runs all of them.

The steps of a released format never change. They run in one transaction with foreign keys enforced.
"""

FORMAT_VERSION = max(MIGRATIONS)


def list_table_names(version: int) -> list[str]:
    """List the tables of the format `version`, in creation order."""
    steps = (step for number in range(1, version + 1) for step in MIGRATIONS[number])
    script = "\n".join(step for step in steps if isinstance(step, str))
    names: list[str] = []
    for verb, name in re.findall(r"(CREATE|DROP) TABLE (\w+)", script):
        if verb == "CREATE":
            names.append(name)
        else:
            names.remove(name)
    return names


TABLE_NAMES = list_table_names(FORMAT_VERSION)
