import shutil
import sqlite3
from contextlib import closing

from facespan import Gallery

NAME = "person-to-erase"


def read_blob_fragments(path):
    """Return 32 bytes of every stored embedding, crop and scoring model."""
    columns = [
        *("descriptor FROM samples", "jpeg FROM crops"),
        *("descriptors FROM kept_faces", "jpeg FROM kept_crops", "jpeg FROM label_crops"),
        *("arrays FROM spaces", "descriptor FROM labeled_faces"),
    ]
    with closing(sqlite3.connect(path)) as connection:
        values = [
            value for column in columns for (value,) in connection.execute(f"SELECT {column}")
        ]
    return {value[max(len(value) // 2 - 16, 0) :][:32] for value in values}


def test_remove_leaves_no_bytes_of_person_on_disk(tmp_path, datasets_directory, engine_file):
    (gallery_directory := tmp_path / "gallery").mkdir()
    (collection_directory := tmp_path / "collection_directory").mkdir()
    target_images, *other_images = (
        sorted(p.glob("frontal-*")) for p in sorted((datasets_directory / "cfp").iterdir())[:14]
    )
    for index, image_path in enumerate(target_images[3:7]):
        shutil.copy(image_path, collection_directory / f"{index}.jpg")

    with Gallery(path := gallery_directory / "faces.connection", engine_file) as gallery:
        for index, image_paths in enumerate(other_images[1:]):
            gallery.enroll(str(index), image_paths[:3])
        gallery.cluster(other_images[0][:2])
        unrelated_fragments = read_blob_fragments(path)
        gallery.cluster(collection_directory)
        gallery.enroll("first name", target_images[:3])
        gallery.rename("first name", NAME)
        gallery.label_face(gallery.find_faces(people=NAME)[0].face_id, NAME)
        gallery.adapt(method="whitening")
        gallery.adapt(method="feature-chain")  # the first model is retained for undo
        gallery.label_face([row.face_id for row in gallery.count_removal(NAME).uncertain], NAME)
        traces = read_blob_fragments(path) - unrelated_fragments
        assert sum(trace in path.read_bytes() for trace in traces) > 15

        gallery.remove(NAME)
        remaining_bytes = b"".join(file.read_bytes() for file in gallery_directory.iterdir())
        assert not [
            trace for trace in {*traces, NAME.encode(), b"first name"} if trace in remaining_bytes
        ]
        assert (gallery.method, read_blob_fragments(path)) == ("none", unrelated_fragments)
