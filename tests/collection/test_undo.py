"""The undo of merges and of labeled clusters, on both backends."""

import shutil

import pytest

from facespan import ConflictError, Gallery, NotFoundError
from tests.collection.faces import add_jpeg_comment, get_face_id
from tests.storage.contents import generate_embeddings, read_stored_bytes


@pytest.fixture
def gallery(location, sface_reference):
    with Gallery(location, sface_reference) as gallery:
        yield gallery


def describe_gallery(gallery):
    people = {
        person: (
            [(sample, gallery.crop(sample.id)) for sample in gallery.samples(person.name)],
            gallery.get_metadata(person.name),
        )
        for person in gallery.people()
    }
    rows = gallery.find_faces()
    return people, [row.name for row in rows], gallery.get_labels(row.face_id for row in rows)


def test_undo_of_merges_restores_every_person(gallery, location, photos, get_photos, tmp_path):
    gallery.index_files(photos)
    a0, a1, a2, b0, b1 = (get_face_id(gallery, stem) for stem in ("a0", "a1", "a2", "b0", "b1"))
    gallery.label_face([a0, a1], "Ada")
    gallery.label_face(b0, "Bob")
    for name in "Ada", "Bob", "Eve":  # a merge drops the samples that both people have
        add_jpeg_comment(copy := shutil.copyfile(get_photos(4)[0], tmp_path / f"secret-{name}.jpg"))
        gallery.enroll(name, copy, force=True)
    for face_id, name in (a0, "Bob"), (b0, "Ada"), (b1, "Ada"), (a2, "Ada"), (a2, "Bob"):
        gallery.reject_face(face_id, name)
    gallery.set_metadata("Ada", {"badge": 1, "note": "secret-note"})
    gallery.set_metadata("Bob", {"badge": 2})
    expected = describe_gallery(gallery)

    gallery.rename("Ada", "Bob", merge=True)
    gallery.rename("Bob", "Eve", merge=True)
    with pytest.raises(ConflictError, match="'Bob' was merged into 'Eve' later"):
        gallery.undo_merge("Ada", "Eve")
    gallery.undo_merge("bob", "eve")
    gallery.undo_merge("Ada", "Bob")
    assert describe_gallery(gallery) == expected
    assert gallery.identify(get_photos(2)[5], top_k=1)[0].nearest == "Ada"
    with pytest.raises(NotFoundError, match="no merge of 'Ada' into 'Bob'"):
        gallery.undo_merge("Ada", "Bob")

    # Later decisions stay. An undone one gives the label and the sample of its face new IDs.
    gallery.rename("Ada", "Bob", merge=True)
    gallery.set_labels(gallery.clear_labels(a1).previous)
    gallery.label_face(a0, "Eve")
    gallery.undo_merge("Ada", "Bob")
    assert [each.name for each in gallery.get_labels([a0, a1, b0])] == ["Eve", "Ada", "Bob"]
    assert [person.samples for person in gallery.people()] == [2, 2, 2]

    gallery.rename("Ada", "Bob", merge=True)
    gallery.remove("Bob", sample=gallery.samples("Bob")[1].id)
    assert b"secret-Ada" not in read_stored_bytes(location)
    gallery.remove("Bob")
    assert b"secret-note" not in read_stored_bytes(location)


def test_command_refuses_to_undo_a_merge_while_the_name_is_in_use(run_cli, engine_file, tmp_path):
    def run_rename(*arguments):
        return run_cli("rename", *arguments, "--gallery", tmp_path / "merge.db")

    with Gallery(tmp_path / "merge.db", engine_file) as gallery:
        gallery.enroll_descriptors(["Ada", "Bob", "Eve"], generate_embeddings(3))
        expected = gallery.people()
        run_rename("Ada", "Bob", "--merge")
        gallery.rename("Eve", "ADA")
        assert "'ADA' is in use again" in run_rename("Ada", "Bob", "--undo-merge").err
        gallery.rename("ADA", "Eve")
        assert run_rename("Ada", "Bob", "--undo-merge").code == 0
        assert gallery.people() == expected


def test_undo_returns_a_face_that_was_left_out_to_its_cluster(gallery, photos):
    cluster, other = gallery.cluster(photos)
    without = [cluster.faces[0].id]
    for action in {"name": "Ada"}, {"ignore": True}:
        change = gallery.label_cluster(cluster.id, without=without, **action)
        assert [len(each.faces) for each in gallery.clusters()] == [2, 1]
        gallery.set_labels(change.previous, expected=change.current)
        assert (gallery.clusters(), gallery.people()) == ([cluster, other], [])

    # After `clear`, the face keeps its rejection, and a correction of the name does not reach it.
    gallery.label_cluster(cluster.id, "Aad", without=without)
    gallery.label_cluster(cluster.id, clear=True)
    assert len(gallery.label_cluster(cluster.id, "Ada").previous) == 2
    gallery.label_cluster(cluster.id, clear=True)
    assert gallery.clusters() == [cluster, other]
