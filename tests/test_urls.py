import socket
from pathlib import Path
from threading import Event

import pytest

from facespan import FacespanError, Gallery
from facespan.urls import redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtmp://host/live/key", "rtmp://host/live/***"),
        ("RTMPS://host:443/key", "RTMPS://host:443/***"),
        ("rtmp://host/app/a/key?auth=key", "rtmp://host/app/***?***"),
        ("rtmp://host playpath=key", "rtmp://host ***"),
        ("http://token@host/video", "http://***@host/video"),
        ("http://token:x-oauth@host", "http://***@host"),
        ("rtsp://admin:a@b/c#e@host/live", "rtsp://***@host/live"),
        ("rtsp:/admin:key@host/live", "rtsp:/***@host/live"),
        ("rtsp://host/user=admin&password=key&channel=1", "rtsp://host/***"),
        ("rtsps://host:7441/aB3dE5gH7jK9mN1p", "rtsps://host:7441/***"),
        ("https://host/3f2a9c1e-77b0-4c1d/index.m3u8#key", "https://host/***/index.m3u8#***"),
        ("srt://host:9000?streamid=#!::u=a&passphrase=key", "srt://host:9000?***"),
        ("http://host/video?user=a@b.org&token=key", "http://host/video?***"),
        ("http://host:80/video?user=a@b.org&token=key", "http://***"),
    ],
)
def test_redact_url_masks_credentials(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://host:554/Streaming/Channels/101",
        "http://host/axis-cgi/video.cgi",
        "rtsp://[::1]/front_door2",
        "camera:0",
        "C:/photos/a?.jpg",
    ],
)
def test_redact_url_preserves_text_without_credentials(text):
    assert redact_url(text) == text


def collect_failures(gallery, urls):
    """Return the error row of each malformed address, or the first status of each valid one."""
    statuses, stop = [], Event()

    def add_status(status):
        statuses.append(status)
        if len(statuses) == len(urls):
            stop.set()

    return [*gallery.stream(urls, stop=stop, on_status=add_status), *statuses]


@pytest.mark.parametrize("convert", [str, Path, " {}".format])
def test_rows_errors_and_log_omit_stream_credentials(enrolled_gallery_path, convert, caplog):
    caplog.set_level("DEBUG")
    with socket.socket() as reserved, Gallery(enrolled_gallery_path) as gallery:
        reserved.bind(("127.0.0.1", 0))  # not listening, so connections are refused
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        urls = [convert(f"rtmp://{address}/live/s3cret"), convert(f"http://s3cret@{address}/")]
        statuses = collect_failures(gallery, urls)
        results = [statuses, gallery.enroll("new", urls)]
        with pytest.raises(FacespanError) as error_info:
            gallery.verify(*urls)
    assert [bool(status.error) for status in statuses] == [True, True]
    assert "s3cret" not in f"{results} {error_info.value} {caplog.text}"


def test_streams_with_equal_masked_addresses_have_distinct_names(enrolled_gallery_path):
    with socket.socket() as reserved, Gallery(enrolled_gallery_path) as gallery:
        reserved.bind(("127.0.0.1", 0))
        prefix = f"rtmp://127.0.0.1:{reserved.getsockname()[1]}/live/"
        statuses = collect_failures(gallery, [f"{prefix}a", f"{prefix}b"])
        assert sorted(status.file for status in statuses) == [f"{prefix}***", f"{prefix}***#2"]
