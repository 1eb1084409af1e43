import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import facespan
from benchmarks import scenes
from benchmarks.accuracy.redaction import find_solid_masks, is_covered
from facespan.inference.session import Network
from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video

BOX = [8, 8, 16, 16]


def create_document(file, *keyframes, **fields):
    return {"files": [{"file": file, "masks": [{"keyframes": [*keyframes], **fields}]}]}


def render_document(source, document):
    text = document if isinstance(document, str) else json.dumps(document)
    (path := source.parent / "masks.json").write_text(text, encoding="utf-8")
    options = {"style": "solid", "masks": path, "overwrite": True}
    return facespan.redact_files(source, source.parent / "out", **options)[0].output


def list_masked_columns(video):
    """Return the first masked column of each frame, or None."""
    frames = read_video(video, decode_all_frames=True)
    rows = (np.flatnonzero(find_solid_masks(frame.pixels)[16]) for frame in frames)
    return [int(row[0]) if row.size else None for row in rows]


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (64, 48), "white").save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture
def video(tmp_path):
    """One second of white, in frames that start at 0, 0.1, 0.2, 0.7, 0.8 and 0.9 s."""
    frames = [Image.new("RGB", (64, 48), (255 - index,) * 3) for index in range(6)]
    durations = [100, 100, 500, 100, 100, 100]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=durations)
    return tmp_path / "a.gif"


def test_saved_masks_give_same_bytes_without_network(
    run_cli, enrolled_gallery_path, known_subjects, monkeypatch
):
    scene = scenes.build_crossing_scene(known_subjects, np.random.default_rng(2))
    Path("in").mkdir()
    scenes.Scene(scene.appearances, (320, 180), 3).write_video(Path("in/a.mp4"))
    shutil.copy(known_subjects[1].portrait, "in/b.jpg")
    options = "--except", "person03", "--save-masks", "work/masks.json"
    assert run_cli("redact", "in", "--output-directory", "first", *options).code == 0
    text = Path("work/masks.json").read_text(encoding="utf-8")
    entries = json.loads(text)["files"]
    assert [entry["file"] for entry in entries] == ["../in/a.mp4", "../in/b.jpg"]
    assert {mask.get("name") for mask in entries[0]["masks"] if not mask["hidden"]} == {"person03"}
    assert max(line.count('"box"') for line in text.splitlines()) == 1

    monkeypatch.setattr(Network, "__init__", None)
    options = "--masks", "work/masks.json", "--engine", "missing.toml"
    assert run_cli("redact", "in", "--output-directory", "second", *options).code == 0
    for name in "a.mp4", "b.jpg":
        assert Path("first", name).read_bytes() == Path("second", name).read_bytes()


@pytest.mark.parametrize(
    ("keyframes", "expected"),
    [
        ([(0.1, 0), (0.8, 28)], [None, 0, 4, 24, 28, None]),
        ([(0.15, 8), (0.69, 8)], [None, 8, 8, None, None, None]),
        ([(0.6995, 8)], [None, None, None, 8, None, None]),
        ([(0.3, 20), (0.5, 8)], [None, None, 8, None, None, None]),
        ([(0.8, 8), (99, 8)], [None, None, None, None, 8, 8]),
    ],
)
def test_mask_lasts_from_frame_of_first_keyframe_through_frame_of_last(video, keyframes, expected):
    keyframes = [{"time": time, "box": [x, 8, 16, 16]} for time, x in keyframes]
    output = render_document(video, create_document("a.gif", *keyframes))
    assert list_masked_columns(output) == expected


def test_visible_mask_never_uncovers_hidden_mask(photo):
    document = create_document("a.png", {"box": [8.5, 8, 16, 16]})
    document["files"][0]["masks"].append({"hidden": False, "keyframes": [{"box": [0, 0, 64, 48]}]})
    mask = find_solid_masks(read_image(render_document(photo, document)))
    assert mask[8:24, 8:25].all()
    assert mask.sum() == 16 * 17


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (create_document("b.gif", {"time": 0, "box": BOX}), "does not list"),
        (create_document("a.gif", {"box": BOX}), "needs a time"),
        (create_document("a.gif", {"time": 2, "box": BOX}), "the video ends at 1.000 s"),
        (
            create_document("a.gif", {"time": 0, "box": BOX}, {"time": 900, "box": [30, 8, 9, 9]}),
            "the video ends",
        ),
        (create_document("a.gif", {"time": 1, "box": BOX}, {"time": 0, "box": BOX}), "after the"),
        (create_document("a.gif", {"time": -1, "box": BOX}), r"keyframes\[0\].time"),
        (create_document("a.gif", {"time": float("nan"), "box": BOX}), r"keyframes\[0\].time"),
        (create_document("a.gif", {"time": 0, "box": [8, 8, 0, 16]}), "size of at least 1"),
        (create_document("a.gif", {"time": 0, "box": [0.1, 0.1, 0.5, 0.5]}), "in pixels"),
        (create_document("a.gif", {"time": 0, "box": [64, 8, 9, 9]}), "outside the picture"),
        (create_document("a.gif"), "keyframes' must not be empty"),
        (create_document("a.gif", {"time": 0, "box": BOX}, hidden="no"), "true or false"),
        (create_document("a.gif", {"time": 0, "box": BOX}, hidden=None), "true or false"),
        (create_document("a.gif", {"time": 0, "bbox": BOX}), "bbox' is not a known key"),
        ({"files": [{"file": "a.gif", "sha256": "0" * 64, "masks": []}]}, "sha256 .* differs"),
        ({"files": [{"file": "a.gif"}]}, "masks' is missing"),
        ({"format": 2, "files": []}, "format"),
        (
            {
                "files": [
                    {"file": "./a.gif", "masks": []},
                    *create_document("a.gif", {"box": BOX})["files"],
                ]
            },
            "more than once",
        ),
        ('{"files": [], "files": []}', "occurs twice"),
        ('{"files": [],}', "not valid JSON.*line 1"),
    ],
)
def test_mistake_in_mask_file_writes_no_copy(video, document, message):
    with pytest.raises(facespan.DataError, match=message):
        render_document(video, document)
    assert not [*video.parent.glob("out/*")]


def test_mask_of_multi_page_image_needs_its_page(tmp_path):
    page = Image.new("RGB", (64, 48), "white")
    page.save(path := tmp_path / "a.tif", save_all=True, append_images=[page])
    for fields in {}, {"page": 3}:
        with pytest.raises(facespan.DataError, match="page from 1 to 2"):
            render_document(path, create_document("a.tif", {"box": BOX}, **fields))
    with Image.open(render_document(path, create_document("a.tif", {"box": BOX}, page=2))) as copy:
        assert [is_covered(find_solid_masks(p), BOX) for p in ImageSequence.Iterator(copy)] == [
            0,
            1,
        ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_path_starts_at_mask_file_in_any_unicode_form(photo, monkeypatch, encoding):
    source = photo.rename(photo.with_name(unicodedata.normalize("NFD", "é.png")))
    text = json.dumps(create_document("é.png", {"box": BOX}), ensure_ascii=False)
    (masks := source.with_name("masks.json")).write_text(text, encoding)
    (other_directory := source.parent / "other").mkdir()
    monkeypatch.chdir(other_directory)
    Image.new("RGB", (64, 48)).save(source.name)
    results = facespan.redact_files([source, source.name], "out", masks=masks, style="solid")
    assert is_covered(find_solid_masks(read_image(results[0].output)), BOX)
    assert "does not list" in results[1].error


def test_hash_finds_renamed_file(engine, photo, tmp_path):
    facespan.redact_files(photo, tmp_path / "first", engine, save_masks=tmp_path / "m.json")
    renamed = photo.rename(tmp_path / "b.png")
    [result] = facespan.redact_files(renamed, tmp_path / "second", masks=tmp_path / "m.json")
    assert result.output.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--save-masks", "a.png", "--overwrite"), "is not a mask file"),
        (("--save-masks", "out/a.png"), "is also a copy"),
        (("--save-masks", "edited.json"), "--overwrite"),
        (("--masks", "edited.json", "--only", "Ada"), "cannot be combined"),
        (("--masks", "missing.json"), "cannot use the mask file"),
    ],
)
def test_command_refuses_before_it_writes(run_cli, options, message):
    Image.new("RGB", (64, 48)).save("a.png")
    Path("edited.json").write_text('{"files": []}')
    result = run_cli(
        "redact", "a.png", "--output-directory", "out", "--engine", "classic", *options
    )
    assert (result.code, Path("out").exists()) == (2, False)
    assert message in result.err


def test_masks_on_truncated_video_give_error_and_no_copy(ffmpeg):
    video = ffmpeg("a.mkv", "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=2")
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    with pytest.raises(facespan.MediaError, match="truncated"):
        render_document(video, create_document("a.mkv", {"time": 0, "box": BOX}))
    assert not [*video.parent.glob("out/*")]
