import traceback

import pytest

from facespan import UsageError
from facespan.cameras.camera_file import read_camera_file

URL = "rtsp://user:s3cret@host/live"


@pytest.fixture
def read_text(tmp_path):
    def read_content(text, encoding="utf-8"):
        (tmp_path / "cameras.toml").write_bytes(text.encode(encoding))
        return read_camera_file(tmp_path / "cameras.toml")

    return read_content


def test_file_as_saved_on_windows_gives_cameras_and_receivers(read_text):
    text = f"""[cameras."Tu\u0308r 1"]\r\nurl = "{URL}"\r\nkeep_days = 0.5\r
[cameras.desk]\r\nurl = "camera:0"\r\n[events]\r\nmqtt = "MQTT://a:s3cret@host/site"\r\n"""
    config = read_text(text, "utf-8-sig")
    assert [(each.name, each.url, each.keep_days) for each in config.cameras] == [
        ("Tür 1", URL, 0.5),
        ("desk", "camera:0", None),
    ]
    assert config.receiver_urls == {"mqtt": "mqtt://a:s3cret@host/site"}
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://a:p@s#s?%x@host:554/live?x=1", "rtsp://a:p%40s%23s%3F%25x@host:554/live?x=1"),
        ("rtsp://me@mail:p%40%2F:ä@[::1]/live", "rtsp://me%40mail:p%40%2F:%C3%A4@[::1]/live"),
        ("http://host:8080/live?user=me@mail", "http://host:8080/live?user=me@mail"),
        ("udp://@:1234", "udp://@:1234"),
    ],
)
def test_password_is_percent_encoded_once(read_text, url, expected):
    assert read_text(f"cameras.door.url = '{url}'").cameras[0].url == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[cameras.door]\nurl = {URL}", "not valid TOML: Invalid value (at line 2"),
        (f"[cameras.door]\nurl = '{URL}\n", "not valid TOML"),
        (f"[cameras.door]\n{URL}", "Expected = after a key"),
        (f"[cameras.'{URL}']\n[cameras.'{URL}']", "twice (at line 2"),
        (f"[cameras.'{URL}']", "a camera name must have"),
        (f"[cameras.door]\n'{URL}' = 1", "'cameras.door.***' is not a known key"),
        (f"[cameras.door]\nurl = '{URL}'\npassword = 's3cret'", "'cameras.door.password' is not"),
        (f"[camera.door]\nurl = '{URL}'", "did you mean cameras?"),
        (f"[cameras]\ndoor = '{URL}'", "cameras.door must be a table"),
        (f"[[cameras]]\nurl = '{URL}'", "cameras must be a table"),
        (f"cameras.door.url = ['{URL}']", "cameras.door.url must be a live source"),
        ("cameras.door.url = 'user:s3cret@host/live'", "cameras.door.url must be a live source"),
        ("cameras.door.url = 'rtsp://user:s3cret/x@host/live'", "write / in a password as %2F"),
        ("cameras.door.url = 'rtsp://user:x@s3cret/x@host/live'", "write / in a password as %2F"),
        ("cameras.door.keep_days = 7", "cameras.door.url is missing"),
        (f"cameras.door = {{url = '{URL}', keep_days = 0}}", "keep_days must be a number above 0"),
        (f"cameras.door = {{url = '{URL}', keep_days = true}}", "keep_days must be a number"),
        (f"events.webhook = '{URL}'", "events.webhook must be an http:// or https:// URL"),
        ("events.mqtt = 'mqtt://user:s3cret@host/site/#'", "must not contain +, # or ?"),
    ],
)
def test_error_names_the_cause_without_the_password(read_text, text, expected):
    with pytest.raises(UsageError) as error:
        read_text(text)
    assert expected in str(error.value)
    assert "s3cret" not in "".join(traceback.format_exception(error.value, limit=0))


def test_serve_refuses_an_invalid_file_before_it_creates_a_gallery(run_cli, tmp_path):
    result = run_cli("serve", "--port", 0, "--cameras", URL)
    assert result.code == 2
    assert "cannot use the camera file" in result.err and "s3cret" not in result.err
    assert not (tmp_path / "faces.db").exists()
