import sqlite3
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from facespan.storage.backends.sqlite import build_sqlite_uri


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"\\nas\my share\faces.db", "file:////nas/my%20share/faces.db?mode=rw"),
        (r"C:\a#1\faces.db", "file:///C:/a%231/faces.db?mode=rw"),
    ],
)
def test_windows_path_has_an_empty_uri_authority(path, expected):
    assert build_sqlite_uri(PureWindowsPath(path)) == expected


def test_sqlite_opens_a_path_with_two_leading_slashes(tmp_path):
    (path := tmp_path / "a?%41#\udcff.db").touch()
    with closing(
        sqlite3.connect(build_sqlite_uri(PurePosixPath(f"/{path}")), uri=True)
    ) as database:
        database.execute("CREATE TABLE example (id)")
    assert path.stat().st_size
