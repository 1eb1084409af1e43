"""The entry point of storage: transactions, people, and the changes that span several stores."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from facespan.array_types import FloatArray
from facespan.errors import ConflictError, GalleryError, NotFoundError
from facespan.person_metadata import Metadata
from facespan.person_names import validate_new_name
from facespan.records import Person
from facespan.storage.ann_index_store import AnnIndexStore
from facespan.storage.attendance_store import AttendanceStore
from facespan.storage.change_log import ChangeLog
from facespan.storage.cluster_store import ClusterStore
from facespan.storage.collection_store import CollectionStore
from facespan.storage.connection import Location, connect_database
from facespan.storage.event_store import EventStore
from facespan.storage.label_store import LabelStore
from facespan.storage.linkage_store import LinkageStore
from facespan.storage.merges import merge_people, undo_merge
from facespan.storage.path_store import PathStore
from facespan.storage.people import (
    find_or_create_people,
    find_people,
    load_metadata,
    save_metadata,
    set_person_name,
)
from facespan.storage.sample_store import SampleStore
from facespan.storage.scoring_model_store import ScoringModelStore
from facespan.storage.sighting_store import SightingStore
from facespan.storage.sql_batching import Store, pack_path, to_vector_value
from facespan.storage.xmp_store import XmpStore

_MAX_FINGERPRINT_PEOPLE = 1000


class EngineRecord(NamedTuple):
    """The engine that computed a gallery's embeddings.

    `reference` is a built-in name or an engine file, `identity` is equal for engines with
    compatible embeddings, and `threshold` is the verification threshold.
    """

    name: str
    reference: str
    identity: str
    threshold: float


class GalleryStore(Store):
    """Transactional access to one gallery.

    Every change to embeddings increments a revision and is logged, so that readers can update
    their caches incrementally. Any method raises `GalleryError` if the database fails.
    """

    def __init__(self, location: Location, *, create: bool) -> None:
        super().__init__(connect_database(location, create=create))
        self._files = tuple(os.path.realpath(location) + suffix for suffix in ("", "-journal"))
        self._file_names = tuple(map(os.path.basename, self._files))
        self.collection = CollectionStore(self._database)
        self.sightings = SightingStore(self._database)
        self.paths = PathStore(self._database)
        self.clusters = ClusterStore(self._database)
        self.linkage = LinkageStore(self._database)
        self.labels = LabelStore(self._database)
        self.xmp = XmpStore(self._database)
        self.attendance = AttendanceStore(self._database)
        self.events = EventStore(self._database)
        self.ann_index = AnnIndexStore(
            self._database, lambda: self.scoring_models.load_model_bytes()
        )
        self.change_log = ChangeLog(self._database, self.ann_index)
        self.scoring_models: ScoringModelStore = ScoringModelStore(self._database, self.change_log)
        self.samples = SampleStore(self._database, self.change_log)
        # Complete any interrupted erasure. This fails harmlessly without write access.
        with suppress(GalleryError):
            self.complete_erasure()
            self.erase_expired()

    def is_own_file(self, path: str) -> bool:
        """Return whether `path` is the gallery's SQLite file or its journal."""
        return path.endswith(self._file_names) and os.path.realpath(path) in self._files

    def close(self) -> None:
        self._database.close()

    def read_transaction(self) -> AbstractContextManager[None]:
        return self._database.read_transaction()

    def write_transaction(self) -> AbstractContextManager[None]:
        return self._database.write_transaction()

    def get_engine(self) -> EngineRecord | None:
        """Return the engine that the gallery is bound to, or None if it is unbound."""
        [(name, reference, identity, threshold)] = self._execute(
            "SELECT engine_name, engine_reference, engine_identity, engine_threshold FROM gallery"
        )
        return EngineRecord(name, os.fsdecode(reference), identity, threshold) if name else None

    def set_engine(self, engine: EngineRecord) -> None:
        """Bind the gallery to an engine, invalidating caches if its identity differs."""
        with self._database.write_transaction():
            previous = self.get_engine()
            self._execute(
                "UPDATE gallery SET engine_name = ?, engine_reference = ?, engine_identity = ?,"
                " engine_threshold = ?",
                *(engine.name, pack_path(engine.reference), engine.identity, engine.threshold),
            )
            if not previous or previous.identity != engine.identity:
                self.change_log.record_changes(None)

    @contextmanager
    def erase_transaction(self) -> Iterator[None]:
        """Open a write transaction after which the traces of deleted rows are removed.

        If that step fails, the commit stands, and the next open retries it.
        """
        with self._database.write_transaction():
            yield
            self._execute("UPDATE gallery SET unscrubbed = unscrubbed + 1")
        try:
            self.complete_erasure()
        except GalleryError as error:
            raise GalleryError(
                "the data is deleted, but traces may remain until the gallery is next opened:"
                f" {error}"
            ) from error

    def complete_erasure(self) -> None:
        """Reclaim space if an erase transaction has committed since that was last done."""
        if pending_count := self._execute("SELECT unscrubbed FROM gallery")[0][0]:
            self._database.reclaim_space()
            with self._database.write_transaction():
                self._execute(
                    "UPDATE gallery SET unscrubbed = 0 WHERE unscrubbed = ?", pending_count
                )

    def erase_expired(self) -> None:
        """Delete the expired files, and remove the traces of expired sightings when that is due."""
        if self.collection.has_expired():
            self.collection.delete_expired()
        if self.sightings.request_due_scrub():
            self.complete_erasure()

    def is_empty(self) -> bool:
        """Return whether the gallery has no people, scoring models, indexed files or labels."""
        tables = "people", "spaces", "kept_files", "labeled_faces"
        return not any(self._execute(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)

    def compute_fingerprint(self) -> str:
        """Implement `Gallery.compute_fingerprint`."""
        with self.read_transaction():
            people, engine = self.list_people(), self.get_engine()
            digest = hashlib.sha256(
                ascii((self.change_log.get_revision(), engine and engine.identity, people)).encode()
            )
            digest.update(self.scoring_models.load_model_bytes() or b"")
            # The revision covers every edit. Embeddings distinguish galleries with equal histories.
            ids = [person.id for person in people[:: len(people) // _MAX_FINGERPRINT_PEOPLE + 1]]
            for embeddings in self.samples.load_embeddings(ids).values():
                digest.update(embeddings.tobytes())
        return digest.hexdigest()

    def count_people(self) -> int:
        """Return the number of people, including those who have labels and no samples."""
        return int(self._execute("SELECT COUNT(*) FROM people")[0][0])

    def list_people(self) -> list[Person]:
        """Return all people with their sample counts, sorted by case-folded name."""
        rows = self._execute(
            "SELECT people.id, name, count(person) FROM people"
            " LEFT JOIN samples ON person = people.id GROUP BY people.id"
        )
        return sorted((Person(*row) for row in rows), key=lambda person: person.name.casefold())

    def resolve_name(self, name: str) -> str:
        """Return the stored spelling of the normalized `name`, or `name` if it is new and valid."""
        if person := find_people(self._database, [name]).get(name):
            return person[1]
        validate_new_name(name)
        return name

    def find_person_id(self, name: str) -> int | None:
        """Return the ID of the normalized `name`, as `find_people` matches it, or None."""
        person = find_people(self._database, [name]).get(name)
        return person[0] if person else None

    def get_person_id(self, name: str) -> int:
        """Return the ID of the normalized `name`, or raise `NotFoundError`."""
        if (person_id := self.find_person_id(name)) is None:
            raise NotFoundError(f"no person named {name!r} is enrolled")
        return person_id

    def get_names(self, person_ids: Collection[int]) -> dict[int, str]:
        query = "SELECT id, name FROM people WHERE id IN ({})"
        return dict(self._execute_in_batches(query, person_ids))

    def get_metadata(self, name: str) -> Metadata:
        with self._database.read_transaction():
            return load_metadata(self._database, self.get_person_id(name))

    def set_metadata(self, name: str, metadata: Metadata) -> None:
        with self._database.write_transaction():
            save_metadata(self._database, self.get_person_id(name), metadata)

    def rename_person(self, old_name: str, new_name: str, *, merge: bool) -> None:
        """Implement `Gallery.rename` for normalized names."""
        with self._database.write_transaction():
            person_id, old_name = self.get_person_id(old_name), self.resolve_name(old_name)
            target_id = self.find_person_id(new_name) or person_id
            if target_id != person_id:
                new_name = self.resolve_name(new_name)
                if not merge:
                    raise ConflictError(
                        f"{new_name!r} is already enrolled; merge to combine the two people"
                    )
            elif new_name != old_name:
                validate_new_name(new_name)
            self.scoring_models.rename_person(old_name, new_name)
            self.xmp.save_former_name(old_name, target_id)
            if target_id == person_id:
                set_person_name(self._database, person_id, new_name)
            else:
                merge_people(self._database, person_id, old_name, target_id)
                self.change_log.record_changes([person_id, target_id])

    def undo_merge(self, old_name: str, new_name: str) -> None:
        """Implement `Gallery.undo_merge` for normalized names."""
        with self._database.write_transaction():
            target_id, new_name = self.get_person_id(new_name), self.resolve_name(new_name)
            person_id = undo_merge(self._database, old_name, target_id, new_name)
            self.scoring_models.record_transfers([(target_id, person_id)])
            self.change_log.record_changes([person_id, target_id])

    def move_sample(self, name: str, sample_id: int, target_name: str) -> None:
        """Reassign a sample, and nothing else of `name`, so that moving it back is an undo."""
        with self._database.write_transaction():
            person_id, name = self.get_person_id(name), self.resolve_name(name)
            self.has_other_samples(name, sample_id)  # raises unless `name` owns the sample
            self.reassign_samples({sample_id: self.create_people([target_name])[target_name]})
            if self._list_unused_people([person_id]):
                # The scoring models stay, and are now erased with the new owner.
                self.scoring_models.rename_person(name, self.resolve_name(target_name))
                self.delete_person(name)

    def create_people(self, names: Iterable[str]) -> dict[str, int]:
        """Return the ID of each of the normalized `names`, creating the missing people."""
        return find_or_create_people(self._database, names)

    def reassign_samples(self, owners: Mapping[int, int | None]) -> None:
        """Give each sample ID its new owner, or delete it for None, inside a transaction."""
        query = "SELECT id, person FROM samples WHERE id IN ({})"
        previous = dict(self._execute_in_batches(query, owners.keys()))
        moves = {key: owner for key, owner in owners.items() if owner}
        statement = "DELETE FROM samples WHERE id IN ({})"
        self._execute_in_batches(statement, owners.keys() - moves.keys())
        statement = "UPDATE samples SET person = ? WHERE id = ?"
        self._execute_many(statement, ((owner, key) for key, owner in moves.items()))
        self.scoring_models.record_transfers({(previous[key], moves[key]) for key in moves})
        self.change_log.record_changes({*previous.values(), *moves.values()})

    def delete_person(self, name: str) -> None:
        """Delete a person with their samples and labels, and each scoring model trained on them."""
        with self._database.write_transaction():
            person_id, name = self.get_person_id(name), self.resolve_name(name)
            self.labels.delete_rejections(person_id)
            self._execute("DELETE FROM people WHERE id = ?", person_id)
            self.sightings.update_expiry()
            self.attendance.delete_anonymous_rows()
            self.scoring_models.delete_trained_on(name)
            self.change_log.record_changes([person_id])

    def delete_unused_people(self, person_ids: Collection[int] | None = None) -> None:
        """Delete those of `person_ids`, or of all people, without samples, labels or metadata."""
        for name in self._list_unused_people(person_ids):
            self.delete_person(name)

    def replace_embeddings(
        self, engine: EngineRecord, embeddings: Mapping[int, FloatArray]
    ) -> None:
        """Switch engines, with `embeddings` by sample ID. Scoring models and indexed files go."""
        with self._database.write_transaction():
            rows = ((to_vector_value(embedding), key) for key, embedding in embeddings.items())
            self._execute_many("UPDATE samples SET descriptor = ? WHERE id = ?", rows)
            self.scoring_models.delete_all()
            self.collection.delete_all(except_sightings=True)
            self.set_engine(engine)

    def has_other_samples(self, name: str, sample_id: int) -> bool:
        sample_ids = {sample.id for sample in self.samples.list_samples(self.get_person_id(name))}
        if sample_id not in sample_ids:
            raise NotFoundError(f"{name!r} has no sample {sample_id}")
        return len(sample_ids) > 1

    def _list_unused_people(self, person_ids: Collection[int] | None) -> list[str]:
        query = "SELECT name FROM people WHERE metadata IS NULL AND " + " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {table} WHERE person = people.id)"
            for table in ("samples", "labeled_faces", "rejections")
        )
        return [name for (name,) in self._execute_for_keys(query, "id", person_ids)]
