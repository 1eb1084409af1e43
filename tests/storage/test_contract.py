"""Gallery behavior that every database backend must provide."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import numpy as np
import pytest

from facespan import ConflictError, DataError, Gallery, GalleryError, NotFoundError, UsageError
from facespan.storage.connection import connect_database
from tests.storage.contents import (
    add_scoring_model,
    generate_embeddings,
    generate_mated_embeddings,
    generate_names,
    read_stored_bytes,
    read_tables,
)


def search_names(gallery, array):
    return [result.name for result in gallery.search(array)]


def test_search_finds_enrolled_embeddings(gallery):
    people = generate_embeddings(30)
    assert gallery.enroll_descriptors(generate_names(30), 7.5 * people.astype(np.float64)) == 30
    results = gallery.search(
        np.vstack([generate_mated_embeddings(people), generate_embeddings(1, seed=1)]) * 3
    )
    assert [s.name for s in results] == [*generate_names(30), None]
    assert [s.index for s in results] == list(range(31))
    assert (results[0].status, results[-1].status) == ("match", "unknown")
    assert gallery.search(people[4])[0].score == pytest.approx(1)
    assert gallery.search([]) == []
    assert gallery.search(people[:1], stranger_rate=1e-6)[0].threshold > results[0].threshold


def test_enroll_descriptors_normalizes_names_and_is_idempotent(gallery, location):
    array = generate_embeddings(3)[[0, 1, 2, 0]] * 2
    spellings = ["Zoë", " Zoe\u0308", "Bo", "Zoë"]
    assert gallery.enroll_descriptors(np.array(spellings), array) == 3
    assert [(p.name, p.samples) for p in gallery.people()] == [("Bo", 1), ("Zoë", 2)]
    before = read_tables(location)
    assert gallery.enroll_descriptors(iter(spellings), array.astype(np.float64).tolist()) == 0
    assert gallery.enroll_descriptors([], []) == 0
    assert read_tables(location) == before


def test_enroll_descriptors_rejects_invalid_input_atomically(gallery, location):
    before, embeddings_with_nan = read_tables(location), generate_embeddings(8200)
    embeddings_with_nan[-1, 5] = np.nan
    for people, array, error, expected_message in [
        (generate_names(8200), embeddings_with_nan, DataError, "row 8199 contains NaN"),
        (["a"], np.full((1, 128), 1e300), DataError, "infinity"),
        (["a"], np.zeros((1, 128)), DataError, "all zeros"),
        (["a"], generate_embeddings(1, dimensions=64), DataError, r"\(n, 128\), not \(1, 64\)"),
        (["a"], generate_embeddings(1)[None], DataError, "shape"),
        (["a", "b"], [[1.0], [1.0, 2.0]], DataError, "array of numbers"),
        (["a"], "face.jpg", DataError, "real numbers"),
        (["a"], generate_embeddings(2), DataError, "as many names"),
        ("ab", generate_embeddings(2), UsageError, "list of strings"),
        ([1, 2], generate_embeddings(2), UsageError, "list of strings"),
        (["a", " "], generate_embeddings(2), UsageError, "empty"),
    ]:
        with pytest.raises(error, match=expected_message):
            gallery.enroll_descriptors(people, array)
    assert read_tables(location) == before
    with pytest.raises(DataError, match="NaN"):
        gallery.search(embeddings_with_nan[-1:])


def test_names_with_sql_metacharacters_are_stored_verbatim(gallery):
    special_names = ["'; DROP TABLE people; --", "100%s?", "\\N", "李明", "a\\b"]
    gallery.enroll_descriptors(special_names, generate_embeddings(5))
    assert search_names(gallery, generate_embeddings(5)) == special_names
    gallery.rename("100%s?", "%(x)s")
    assert len(gallery.samples("%(x)s")) == 1


def test_rename_merge_and_move_preserve_ids_and_never_reuse_them(gallery):
    people = generate_embeddings(4)
    gallery.enroll_descriptors(["a", "b", "b", "c", "c"], people[[0, 1, 2, 2, 3]])
    gallery.rename("a", "z")
    with pytest.raises(ConflictError):
        gallery.rename("c", "b")
    gallery.rename("c", "b", merge=True)
    assert [s.id for s in gallery.samples("b")] == [2, 3, 5]
    gallery.move("b", 5, "d")
    gallery.remove("d")
    gallery.remove("b", sample=3)
    gallery.enroll_descriptors(["e"], people[3:])
    assert [(p.id, p.name) for p in gallery.people()] == [(2, "b"), (5, "e"), (1, "z")]
    assert gallery.samples("e")[0].id == 6
    assert search_names(gallery, people) == ["z", "b", None, "e"]
    with pytest.raises(NotFoundError):
        gallery.remove("c")


def test_writes_are_visible_to_a_second_connection(gallery, location):
    people = generate_embeddings(3)
    with Gallery(location, create=False) as other_gallery:
        assert search_names(other_gallery, people) == [None] * 3
        gallery.enroll_descriptors(["a", "b"], people[:2])
        assert search_names(other_gallery, people) == ["a", "b", None]
        other_gallery.enroll_descriptors(["c"], people[2:])
        other_gallery.remove("a")
        assert search_names(gallery, people) == [None, "b", "c"]
        unadapted_results = other_gallery.search(generate_mated_embeddings(people))
        add_scoring_model(gallery)
        assert other_gallery.method == "lda"
        assert (
            other_gallery.search(generate_mated_embeddings(people))
            == gallery.search(generate_mated_embeddings(people))
            != unadapted_results
        )
        gallery.undo_adapt()
        assert other_gallery.search(generate_mated_embeddings(people)) == unadapted_results


def test_concurrent_writers_create_one_gallery_and_lose_no_writes(location, engine_file):
    def enroll_and_search(worker_index):
        with Gallery(location, engine_file) as gallery:
            for name, row in zip(
                generate_names(6, f"w{worker_index}-"),
                generate_embeddings(6, worker_index),
                strict=True,
            ):
                gallery.enroll_descriptors([name], row)
                assert search_names(gallery, row) == [name]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enroll_and_search, range(4)))
    with Gallery(location) as gallery:
        assert sorted(person.id for person in gallery.people()) == list(range(1, 25))


def test_gallery_raises_gallery_error_when_missing_or_closed(location, engine_file):
    with pytest.raises(GalleryError, match="no gallery"):
        Gallery(location, create=False)
    (gallery := Gallery(location, engine_file)).close()
    with pytest.raises(GalleryError, match="closed"):
        gallery.people()


def test_reindex_preserves_crops_and_non_utf8_paths(gallery, known_people_directory, tmp_path):
    image_path = min(path for path in known_people_directory.rglob("*") if path.is_file())
    non_utf8_path = shutil.copy(image_path, tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    [sample] = gallery.enroll("Ada", non_utf8_path).taken
    assert gallery.enroll("Ada", image_path).repeated
    assert gallery.reindex("classic") == 1
    assert gallery.samples("Ada") == [sample]
    assert (sample.file, gallery.crop(sample.id)[:2]) == (str(non_utf8_path), b"\xff\xd8")
    assert gallery.identify(image_path)[0].name == "Ada"


@pytest.mark.real_data("a trained network")
def test_remove_erases_indexed_faces_of_an_enrolled_cluster(gallery, location, datasets_directory):
    image_paths = [
        datasets_directory / "orl" / f"s{person}" / f"{n}.pgm"
        for person in (1, 9)
        for n in (1, 3, 7)
    ]
    clusters = gallery.cluster(image_paths, cropped=True)
    assert sorted(sorted(face.file for face in cluster.faces) for cluster in clusters) == [
        [str(image_path) for image_path in part] for part in (image_paths[:3], image_paths[3:])
    ]
    assert gallery.cluster(image_paths, cropped=True) == gallery.clusters() == clusters
    kept_crop = gallery.kept.crop(clusters[0].faces[0].id)
    samples = gallery.enroll_cluster("Ada Lovelace", clusters[0].id).taken
    assert gallery.clusters() == clusters[1:]
    assert gallery.identify(clusters[0].faces[0].file, cropped=True)[0].name == "Ada Lovelace"
    add_scoring_model(gallery, ["Ada Lovelace"])
    embedding = read_tables(location)["samples"][0][2]
    traces = [b"Ada Lovelace", embedding[:64], kept_crop[700:764]]
    traces.append(gallery.crop(samples[0].id)[700:764])
    assert all(trace in read_stored_bytes(location) for trace in traces)

    gallery.remove("Ada Lovelace")
    assert not any(trace in read_stored_bytes(location) for trace in traces)
    assert (gallery.method, len(gallery.find_faces())) == ("none", 3)
    gallery.kept.clear()
    assert gallery.kept.files() == gallery.clusters() == []


def test_indexed_tracks_give_identical_results_until_expiry(gallery, location, datasets_directory):
    video_path = min(
        (datasets_directory / "clips").glob("*/*"), key=lambda path: path.stat().st_size
    )
    first = gallery.identify(video_path, keep=timedelta(hours=1))
    assert first[0].track and gallery.identify(video_path) == first
    gallery.identify(video_path, keep=timedelta(seconds=-1))
    assert gallery.kept.files() == []
    gallery.kept.delete_expired()
    assert read_tables(location)["kept_crops"] == []


def test_write_transaction_rolls_back_on_error(gallery, location):
    with closing(connect_database(location, create=False)) as database:
        with pytest.raises(GalleryError), database.write_transaction():
            database.execute_many("INSERT INTO people VALUES (?, 'a')", [(8,), (9,)])
        assert database.execute("SELECT * FROM people") == []
    assert gallery.people() == []
