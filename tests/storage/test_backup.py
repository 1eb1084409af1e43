"""Backup export, validation and restoration."""

import io
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest

from facespan import ConflictError, DataError, FacespanError, Gallery
from facespan.gallery import import_backup
from facespan.storage.gallery_store import GalleryStore
from tests.storage.contents import (
    add_scoring_model,
    generate_embeddings,
    generate_mated_embeddings,
    generate_names,
    read_tables,
)

BACKED_UP_TABLES = "people", "samples", "crops", "spaces", "space_people", "former_names"


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory, engine_file, known_people_directory):
    """Return a directory with a gallery and its backup: crops, scoring models and ID gaps."""
    directory = tmp_path_factory.mktemp("source_directory")
    image_path = min(path for path in known_people_directory.rglob("*") if path.is_file())
    with Gallery(directory / "faces.db", engine_file) as gallery:
        gallery.enroll("李明", shutil.copy(image_path, directory / os.fsdecode(b"caf\xe9.jpg")))
        gallery.enroll_descriptors(["a", "b", "b", "c", "last"], generate_embeddings(5))
        gallery.remove("a")
        gallery.remove("last")
        add_scoring_model(gallery, ["b"], output_dimensions=4)
        add_scoring_model(gallery, ["c", "an outsider"], output_dimensions=8)
        assert gallery.export(directory / "faces.zip") == 3
    return directory


def read_members(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_zip(members, **options):
    with ZipFile(file := io.BytesIO(), "w", **options) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def replace_json_keys(members, name, /, **values):
    return build_zip(members | {name: json.dumps(json.loads(members[name]) | values)})


def test_backup_round_trip_preserves_rows_ids_and_search_results(
    source_directory, location, tmp_path
):
    assert import_backup(source_directory / "faces.zip", location) == 3
    with Gallery(location) as restored:
        restored.export(tmp_path / "again.zip")
        with Gallery(tmp_path / "restored_twice.db", restored.engine.reference) as restored_twice:
            restored_twice.import_(tmp_path / "again.zip")
            with Gallery(source_directory / "faces.db") as source_gallery:
                expected = source_gallery.search(generate_mated_embeddings(generate_embeddings(5)))
            assert (
                restored.search(generate_mated_embeddings(generate_embeddings(5)))
                == restored_twice.search(generate_mated_embeddings(generate_embeddings(5)))
                == expected
            )
        original, copy = (
            read_tables(source_directory / "faces.db"),
            read_tables(tmp_path / "restored_twice.db"),
        )
        assert all(original[table] == copy[table] != [] for table in BACKED_UP_TABLES)
        assert read_members(source_directory / "faces.zip") == read_members(tmp_path / "again.zip")

        restored.enroll_descriptors(["new"], generate_embeddings(1, 3))
        assert (max(p.id for p in restored.people()), restored.samples("new")[0].id) == (6, 7)
        restored.remove("c")  # deletes the scoring model trained on this person
        assert len(read_tables(location)["spaces"]) == 1


def test_backup_round_trip_handles_empty_and_multi_chunk_tables(tmp_path, engine_file):
    with Gallery(tmp_path / "a.db", engine_file) as gallery:
        assert gallery.export(tmp_path / "a.zip") == 0
        assert import_backup(tmp_path / "a.zip", tmp_path / "b.db") == 0
        gallery.enroll_descriptors(generate_names(2048) * 2 + ["extra"], generate_embeddings(4097))
        gallery.export(tmp_path / "a.zip")
    assert import_backup(tmp_path / "a.zip", tmp_path / "b.db") == 2049
    assert read_tables(tmp_path / "a.db")["samples"] == read_tables(tmp_path / "b.db")["samples"]


def test_import_raises_conflict_error_for_non_empty_gallery(source_directory, gallery, location):
    gallery.enroll_descriptors(["b"], generate_embeddings(1, 8))
    before = read_tables(location)
    with pytest.raises(ConflictError, match="import into a new one"):
        gallery.import_(source_directory / "faces.zip")
    assert read_tables(location) == before


def test_export_is_owner_only_and_replaces_only_backups(source_directory, tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "link").symlink_to(shutil.copy(source_directory / "faces.db", tmp_path))
    (tmp_path / "photos.zip").write_bytes(build_zip({"a.jpg": b"x"}))
    with Gallery(tmp_path / "faces.db") as gallery:
        gallery.export(tmp_path / "out.zip")
        assert (tmp_path / "out.zip").stat().st_mode & 0o777 == 0o600
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        for name in ("faces.db", "link", "notes", "photos.zip", "."):
            with pytest.raises(ConflictError, match="not a facespan backup"):
                gallery.export(tmp_path / name)
        with pytest.raises(FacespanError, match="cannot write"):
            gallery.export(tmp_path / "nowhere" / "out.zip")

        def raise_disk_full(*_):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(ZipFile, "writestr", raise_disk_full)
        for name in ("out.zip", "new.zip"):
            with pytest.raises(FacespanError, match="No space"):
                gallery.export(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_import_backup_reports_cause_of_damage_and_creates_no_gallery(source_directory, tmp_path):
    backup_bytes, members = (
        (source_directory / "faces.zip").read_bytes(),
        read_members(source_directory / "faces.zip"),
    )
    offset = backup_bytes.index(members["samples/000000.f32"])
    people, samples, manifest = "people/000000.json", "samples/000000.json", "manifest.json"
    for content, expected_message in [
        (b"", "not a facespan backup"),
        ((source_directory / "faces.db").read_bytes(), "not a facespan backup"),
        (backup_bytes[:-30], "damaged"),
        (
            backup_bytes[:offset] + bytes([backup_bytes[offset] ^ 1]) + backup_bytes[offset + 1 :],
            "CRC",
        ),
        (build_zip(members, compression=ZIP_DEFLATED), "compressed"),
        (build_zip({n: c for n, c in members.items() if n != people}), "is missing"),
        (build_zip(members | {manifest: "[" * 100_000}), "damaged"),
        (
            build_zip(members | {"samples/000000.f32": np.full(512, np.nan, "<f4").tobytes()}),
            "unit",
        ),
        (build_zip(members | {"samples/000000.jpegs": b""}), "jpegs has 0 bytes"),
        (build_zip(members | {"spaces/000001.npz": b"\x80\x04N."}), "face space|scoring model"),
        (replace_json_keys(members, manifest, version=99), "upgrade facespan"),
        (replace_json_keys(members, manifest, engine=None), "no engine"),
        (
            replace_json_keys(members, manifest, former_names=[{"hash": 1, "person": 99}]),
            "former name refers",
        ),
        (replace_json_keys(members, manifest, people=2), "must have 2 rows"),
        (replace_json_keys(members, people, name=["a", "b", "a"]), "duplicate name"),
        (replace_json_keys(members, people, name=["a", "b", "\x1b[2J"]), "name.2 in people"),
        (replace_json_keys(members, people, id=[1, 3, 3]), "out of order"),
        (replace_json_keys(members, samples, person=[1, 3, 3, 2]), "person IDs .* differ"),
        (replace_json_keys(members, manifest, version=True), "version in manifest.json"),
        (replace_json_keys(members, manifest, people="3"), "people in manifest.json"),
        (replace_json_keys(members, manifest, last_ids={}), "last_ids.people in manifest.json"),
        (replace_json_keys(members, samples, file=["\ud800"] * 4), "file.0 in samples"),
        (replace_json_keys(members, samples, poise=[float("nan")] * 4), "poise.0 in samples"),
        (replace_json_keys(members, samples, time=[10**400] * 4), "time.0 in samples"),
        (replace_json_keys(members, samples, cropped=[0] * 4), "cropped.0 in samples"),
        (build_zip(members | {people: "[]"}), "root object in people"),
    ]:
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(DataError, match=expected_message):
            import_backup(tmp_path / "bad.zip", tmp_path / "new.db")
    with pytest.raises(DataError, match="cannot read"):
        import_backup(tmp_path / "absent.zip", tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 3])):
        # Favor the last 700 bytes, which hold the ZIP central directory.
        offset = rng.randrange(
            max(len(content) - rng.choice([700, len(content)]), 0), len(content) + 1
        )
        content[offset : offset + rng.choice([0, 1, 1, 4, 999])] = rng.randbytes(
            rng.choice([0, 1, 1, 4])
        )
    return bytes(content)


def mutate_json_value(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate_json_value(value[key], rng)
        return value
    edge_values = [
        None,
        True,
        0,
        -1,
        2,
        2**63,
        10**400,
        0.5,
        float("nan"),
        "",
        "\0",
        "\ud800",
        [],
        {},
    ]
    return rng.choice(edge_values)


def test_import_backup_rejects_or_restores_fuzzed_backups(source_directory, tmp_path):
    backup_bytes, members = (
        (source_directory / "faces.zip").read_bytes(),
        read_members(source_directory / "faces.zip"),
    )
    original, target, rejected_count = (
        read_tables(source_directory / "faces.db"),
        tmp_path / "new.db",
        0,
    )
    tables = [name for name in members if name.endswith(".json")]
    trial_count = 600
    for seed in range(trial_count):
        rng = random.Random(seed)
        if seed % 3 == 0:
            content = mutate_bytes(backup_bytes, rng)
        elif seed % 3 == 1:  # the remaining mutations have valid CRCs and reach validation
            name = rng.choice(list(members))
            content = build_zip(members | {name: mutate_bytes(members[name], rng)})
        else:
            name = rng.choice(tables)
            content = build_zip(
                members | {name: json.dumps(mutate_json_value(json.loads(members[name]), rng))}
            )
        (tmp_path / "mutant.zip").write_bytes(content)
        try:
            import_backup(tmp_path / "mutant.zip", target)
        except DataError:
            rejected_count += 1
            assert not target.exists(), seed
        else:
            actual = read_tables(target)
            assert seed % 3 or all(
                actual[table] == original[table] for table in BACKED_UP_TABLES
            ), seed
            target.unlink()
    assert 0.7 * trial_count < rejected_count < trial_count


def test_import_and_export_commands_run_without_engine_file(source_directory, tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-m", "facespan", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    members = read_members(source_directory / "faces.zip")
    engine = json.loads(members["manifest.json"])["engine"] | {"reference": "/gone/engine.toml"}
    (tmp_path / "in.zip").write_bytes(replace_json_keys(members, "manifest.json", engine=engine))
    assert "Imported 3 people" in run_command("import", "in.zip").stderr
    assert "Exported 3 people" in run_command("export", "out.zip").stderr
    assert read_members(tmp_path / "out.zip")["people/000000.json"] == members["people/000000.json"]
    assert run_command("import", "out.zip").returncode == 2


def test_backup_round_trip_preserves_labels_and_xmp_state(
    gallery, location, create_location, input_cases_directory, tmp_path
):
    gallery.index_files(shutil.copy(input_cases_directory / "group.jpg", tmp_path))
    first, second, third, *_ = (row.face_id for row in gallery.find_faces())
    for face_id, name in (first, "Ada"), (second, "Bob"):
        gallery.label_face(face_id, name, force=True)
    gallery.reject_face(third, "Ada")
    gallery.export_xmp()
    with closing(GalleryStore(location, create=False)) as store, store.write_transaction():
        store.xmp.add_export_id(2**52)
    gallery.rename("Ada", "Eve")
    gallery.remove("Bob")
    gallery.export(tmp_path / "faces.zip")
    import_backup(tmp_path / "faces.zip", restored_location := create_location())
    expected, actual = read_tables(location), read_tables(restored_location)
    label_tables = "labeled_faces", "rejections", "label_regions", "label_crops"
    for table in *label_tables, "former_names", "xmp_exports":
        assert actual[table] == expected[table] != [], table
