import os
import shutil
from pathlib import Path

import pytest

from facespan import DataError, Gallery, UsageError
from facespan.media.sources.discovery import SourceList, list_labeled_directory
from facespan.media.sources.source import redact_url


def test_directory_expansion_detects_media_by_content_and_skips_other_files(
    tmp_path, input_cases_directory, enrolled_gallery_path
):
    directory = tmp_path / "photos"
    (directory / "deep/__MACOSX").mkdir(parents=True)
    shutil.copy(input_cases_directory / "clean.jpg", directory / "deep/no suffix")
    shutil.copy(input_cases_directory / "clean.jpg", directory / "deep/__MACOSX/thumbnail.jpg")
    shutil.copy(input_cases_directory / "plain.mp4", directory / "clip.dat")
    for name in (".DS_Store", "Thumbs.db", "._clean.jpg", "clean.jpg.xmp", "notes.txt", "bad.jpg"):
        (directory / name).write_bytes(b"\0\5\x16\7 not a picture")
    (directory / "deep/loop").symlink_to(directory)
    os.mkfifo(directory / "pipe.jpg")

    source_list = SourceList.from_inputs(directory)
    with Gallery(enrolled_gallery_path) as gallery:
        actual = {
            Path(row.file).name: row.name or row.status for row in gallery.identify(source_list)
        }
    assert source_list.skipped_count == 5
    assert actual == {
        "bad.jpg": "error",
        "pipe.jpg": "error",
        "clip.dat": "person03",
        "no suffix": "person03",
    }


def test_list_labeled_directory_uses_subdirectory_and_file_names(tmp_path, input_cases_directory):
    (tmp_path / "a/2019").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    for name in ("a/1.jpg", "a/2019/2.jpg", "a.jpg", "b. c.jpg"):
        shutil.copy(input_cases_directory / "clean.jpg", tmp_path / name)
    assert {n: len(actual.sources) for n, actual in list_labeled_directory(tmp_path).items()} == {
        "a": 3,
        "b. c": 1,
    }
    with pytest.raises(DataError, match="no images or videos"):
        list_labeled_directory(tmp_path / "empty")
    with pytest.raises(DataError, match="No such file"):
        list_labeled_directory(tmp_path / "missing")


def test_from_inputs_raises_usage_error_naming_unsupported_type():
    with pytest.raises(UsageError, match="not int"):
        SourceList.from_inputs([3])


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:s3cret@camera/live",
        "rtsp://admin:a@b/s3cret@camera/live",
        "http://camera/video?user=admin&pwd=s3cret",
        "rtsp://camera/user=admin&password=s3cret&channel=1",
    ],
)
def test_redact_url_masks_password(url):
    assert "s3cret" not in redact_url(url)
    assert "camera" in redact_url(url)
