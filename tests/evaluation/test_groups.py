import pytest

from facespan import DataError
from facespan.evaluation.dataset import LabeledFile
from facespan.evaluation.groups import load_groups

FILES = [LabeledFile(f"data/{name}/{n}.jpg", name) for name in ("Zoë, Jr", "Bob") for n in (1, 2)]


def load_content(tmp_path, content):
    (tmp_path / "groups.csv").write_bytes(content)
    return load_groups(tmp_path / "groups.csv", FILES)


@pytest.mark.parametrize(
    "text",
    [
        'person,site\n"Zoë, Jr",north\nBob,south',
        "\ufeffSites\r\n\r\nName;site;\r\nZoe\u0308, Jr ; north;\r\n;;\r\nbob;south;\r\n",
        "site\tfile\nnorth\tZoë*/*\nsouth\tBob\\1.jpg\nSouth\t./data/Bob/2.jpg\n",
    ],
)
def test_groups_file_assigns_people_paths_and_patterns(tmp_path, text):
    expected = {label.file: "south" if label.person == "Bob" else "north" for label in FILES}
    assert load_content(tmp_path, text.encode()) == ({"site": expected}, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Bob,south", "expected a header .* person, name, file, path"),
        (b"person,site\nEve,south", "no row assigns a group"),
        (b"person,site\nBob,south\n1.jpg,north", "line 3: data/Bob/1.jpg has both"),
        (b"person,site\nBob,south,east", "line 2: expected 2 fields, got 3"),
        (b"person,site,site\nBob,a,b", "must be unique"),
        (b"person,quality\nBob,good", "reserved"),
        ("person,site".encode("utf-16"), "must be UTF-8"),
        ("person,site\nBob,Köln".encode("cp1252"), 'save the file as "CSV UTF-8"'),
    ],
)
def test_invalid_groups_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=f"groups.csv: .*{message}"):
        load_content(tmp_path, content)
