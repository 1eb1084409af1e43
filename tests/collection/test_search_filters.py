"""Search by date, example and cluster, and copies of the results."""

import os
import shutil
from datetime import date
from pathlib import Path

import pytest
from PIL import Image

from facespan import DataError, Gallery, NotFoundError, UsageError
from facespan.collection import capture_dates
from tests.collection.faces import find_by_stem, get_face_id, write_group_photo
from tests.media.test_capture_date import build_exif

DATES = {"a0": "1987:06:05 14:03:00", "a1": "1987:12:31 23:59:59", "b0": "1988:01:01 00:00:00"}


def write_date_sidecar(path, value):
    path.write_text(
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description'
        f' xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:DateCreated="{value}"/></rdf:RDF>'
    )


def write_dates(directory):
    """Date `a0`, `a1` and `b0` by EXIF, and `a2` by a sidecar. `b1` stays undated."""
    for stem, value in DATES.items():
        with Image.open(path := directory / f"{stem}.jpg") as image:
            image.copy().save(path, exif=build_exif(value), quality=95)
    write_date_sidecar(directory / "a2.xmp", "1987")


def find_stems(gallery, **filters):
    return " ".join(sorted(find_by_stem(gallery, **filters)))


def test_dates_filter_inclusively_and_change_no_name(
    location, sface_reference, photos, monkeypatch
):
    monkeypatch.setattr(
        "facespan.collection.search._MIN_BATCH_FILES", 1
    )  # as in a large collection
    monkeypatch.setattr("facespan.identification.screening._MAX_PARTIAL_FRACTION", 1)
    write_dates(photos)
    with Gallery(location, sface_reference) as gallery:
        gallery.index_files(photos)
        gallery.label_face(get_face_id(gallery, "a0"), "Ada")
        rows = find_by_stem(gallery)
        assert [rows[stem].captured_at for stem in ("a0", "a2", "b1")] == [
            *("1987-06-05T14:03:00", "1987", None)
        ]
        for since, until, expected in (
            ("1987", "1987", "a0 a1 a2"),
            (1988, None, "b0"),
            (None, "1987-06", "a0 a2"),
            ("1987-12-31", date(1988, 1, 1), "a1 a2 b0"),
            ("1987-06-06", "1987-06", "a2"),
            (None, "1986", ""),
        ):
            found = find_by_stem(gallery, since=since, until=until)
            assert found == {stem: rows[stem] for stem in expected.split()}
        assert find_stems(gallery, paths=photos / "a1.jpg", people="Ada", since="1987-07") == "a1"
        assert find_stems(gallery, people="Ada", since="1987-07") == "a1 a2"
        for filters in {"since": "87"}, {"until": "1987-02-30"}, {"since": 1988, "until": 1987}:
            with pytest.raises(UsageError, match=next(iter(filters))):
                gallery.find_faces(**filters)


def test_index_reads_each_date_once_and_follows_sidecars(empty_gallery, photos, monkeypatch):
    gallery, read_paths, read_date = empty_gallery, [], capture_dates.read_capture_date
    write_dates(photos)
    gallery.identify(photos, keep=True)  # stores faces without dates, as a migration leaves them
    face_ids = [row.face_id for row in gallery.find_faces()]
    monkeypatch.setattr("facespan.analysis.analyzer.FaceAnalyzer.search_page", None)
    monkeypatch.setattr(
        capture_dates,
        "read_capture_date",
        lambda path, sidecars: read_paths.append(path.stem) or read_date(path, sidecars),
    )
    for _ in range(2):
        assert gallery.index_files(photos, xmp=False).unchanged == 5
        assert len(read_paths) == 5
    assert find_stems(gallery, since="1900") == "a0 a1 a2 b0"
    (photos / "a2.xmp").unlink()
    write_date_sidecar(photos / "b0.jpg.xmp", "1962-07")
    gallery.index_files(photos)
    assert (find_stems(gallery, until="1987"), read_paths[5:]) == ("a0 a1 b0", ["a2", "b0"])
    assert [row.face_id for row in gallery.find_faces()] == face_ids


def test_like_and_cluster_need_no_person_and_respect_labels(
    empty_gallery, photos, get_photos, tmp_path
):
    gallery, example = empty_gallery, get_photos(2)[3]
    write_group_photo(photos / "group.jpg", [get_photos(2)[4], get_photos(3)[2]])
    gallery.index_files(photos)
    assert find_stems(gallery, like=example) == "a0 a1 a2 group"
    assert len(gallery.find_faces(like=example.read_bytes())) == 4
    assert find_stems(gallery, like=get_face_id(gallery, "b0")) == "b0 b1 group"
    assert find_stems(gallery, like=get_photos(4)[0]) == ""
    assert find_stems(gallery, like=photos / "group.jpg", face=2) == "b0 b1 group"
    with pytest.raises(DataError, match=r"2 faces and no primary face.*--face N"):
        gallery.find_faces(like=photos / "group.jpg")
    Image.new("RGB", (99, 99)).save(tmp_path / "blank.png")
    with pytest.raises(DataError, match=r"blank\.png: no face found"):
        gallery.find_faces(like=tmp_path / "blank.png")

    cluster = gallery.cluster()[0]
    rows = gallery.find_faces(cluster=cluster.id)
    assert {row.face_id for row in rows} == {face.id for face in cluster.faces}
    with pytest.raises(NotFoundError, match="no cluster 99"):
        gallery.find_faces(cluster=99)

    face_ids = {stem: row.face_id for stem, row in find_by_stem(gallery).items()}
    gallery.label_face(face_ids["b0"], "Bob")
    together = gallery.find_faces(like=example, people="Bob")
    assert [(Path(row.file).stem, row.name) for row in together] == [
        *(("group", None), ("group", "Bob"))
    ]
    gallery.label_face(face_ids["a0"], "Ada")
    gallery.reject_face(face_ids["a1"], "Ada")
    gallery.label_face(face_ids["a2"], "Twin")
    gallery.label_face(face_ids["b1"], "Ada")
    # A substitute photo in `group` is near-identical to `a1`, and shares its rejection.
    assert find_by_stem(gallery, like=face_ids["a0"]).keys() - {"group"} == {"a0", "b1"}
    assert "a0" not in find_stems(gallery, like=face_ids["a1"])


def test_copies_keep_equal_names_and_do_not_accumulate(empty_gallery, photos, tmp_path):
    gallery, output = empty_gallery, tmp_path / "out"
    for name, stem in ("x/photo.jpg", "a0"), ("y/PHOTO.jpg", "a1"), ("z/photo.jpg", "a2"):
        (photos / name).parent.mkdir()
        (photos / f"{stem}.jpg").rename(photos / name)
    shutil.copyfile(photos / "b0.jpg", photos / "z" / "duplicate.jpg")
    os.utime(photos / "x/photo.jpg", (1e9, 1e9))
    gallery.index_files(photos)
    (photos / "b1.jpg").write_bytes(b"edited")
    (photos / "b0.jpg").unlink()  # its duplicate remains
    output.mkdir()
    (output / "photo.jpg").write_bytes(b"mine")

    result = gallery.copy_files(gallery.find_faces(), output)
    assert [path.name for path in result.copied] == [
        *("duplicate.jpg", "photo-2.jpg", "PHOTO-3.jpg", "photo-4.jpg")
    ]
    assert [Path(each.file).name for each in result.failures] == ["b1.jpg"]
    assert (output / "photo.jpg").read_bytes() == b"mine"
    assert (output / "photo-2.jpg").read_bytes() == (photos / "x/photo.jpg").read_bytes()
    assert (output / "photo-2.jpg").stat().st_mtime == 1e9
    (output / "photo-2.jpg").unlink()
    (output / "photo-4.jpg").rename(output / "renamed.jpg")
    result = gallery.copy_files(gallery.find_faces(), output)
    assert (result.copied, result.existing) == ((output / "photo-2.jpg",), 3)


def test_find_command_filters_prints_paths_and_copies(run_cli, sface_reference, photos, get_photos):
    write_dates(photos)
    write_group_photo(photos / "group.jpg", [get_photos(2)[4], get_photos(3)[2]])
    (photos / "b1.jpg").rename(odd_path := photos / "b\n1.jpg")
    run_cli("index", photos, "--engine", sface_reference)
    assert "1987-06-05T14:03:00" in run_cli("find", "--until", "1987-06").out
    result = run_cli("find", "--format", "paths")
    assert (result.code, len(result.out.splitlines())) == (1, 5)
    assert "line break; add --null" in result.err
    assert f"{odd_path}\0" in run_cli("find", "--format", "paths", "--null").out
    command = "find", "--like", get_photos(2)[3], "--since", "1987-07", "--copy-to", "out"
    result = run_cli(*command, "--format", "paths")
    assert result.out.splitlines() == [str(photos / "a1.jpg"), str(photos / "a2.jpg")]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a1.jpg", "a2.jpg"]
    assert "Copied 0 files to out, which already had 2." in run_cli(*command).err
    assert "since must be a valid date" in run_cli("find", "--since", "5/6/1987").err
