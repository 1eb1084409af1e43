import random
import unicodedata

import pytest

from facespan import DataError
from facespan.evaluation import lfw_pairs_parser
from facespan.evaluation.dataset import LabeledFile, list_labeled_files
from facespan.evaluation.lfw_pairs_parser import parse_pairs, read_pairs

NAMES = "Ada", "Zoë van Dyk", "Lee, Bo", "007", "#1 fan"
FILES = [LabeledFile(f"{name}/{name}_{n:04}.jpg", name) for name in NAMES for n in (1, 2, 3)]
ROWS = [
    ["Ada", 1, 3],
    ["Zoë van Dyk", 2, 3],
    ["007", 1, "Lee, Bo", 2],
    ["#1 fan", 3, "007", 1],
]


def format_pairs(separator="\t", end="\n", cell="{}", header="2\t1\n"):
    return header + "".join(separator.join(map(cell.format, row)) + end for row in ROWS)


def test_parse_pairs_resolves_each_line_to_two_files():
    pair_list = parse_pairs(format_pairs().encode(), FILES)
    assert [(a.file, b.file) for a, b in pair_list.pairs] == [
        ("Ada/Ada_0001.jpg", "Ada/Ada_0003.jpg"),
        ("Zoë van Dyk/Zoë van Dyk_0002.jpg", "Zoë van Dyk/Zoë van Dyk_0003.jpg"),
        ("007/007_0001.jpg", "Lee, Bo/Lee, Bo_0002.jpg"),
        ("#1 fan/#1 fan_0003.jpg", "007/007_0001.jpg"),
    ]
    assert [pair.is_mated for pair in pair_list.pairs] == [True, True, False, False]
    assert pair_list.folds == 2


@pytest.mark.parametrize(
    "text",
    [
        format_pairs(end="\r\n"),
        format_pairs(end="\r"),
        format_pairs(end=" \n\n"),
        format_pairs(end="  # checked\n"),
        format_pairs("  "),
        format_pairs("\xa0"),
        format_pairs(";", ";;\n", header="2;1;;\n"),
        format_pairs(",", cell='"{}"', header="name,imagenum1,imagenum2,\n"),
        format_pairs(header=""),
        format_pairs(header="2\n"),
        format_pairs(header="My pairs\n# 4 of them\n"),
        format_pairs().replace("\t3", "\t3.0").replace("\t2", "\t0002"),
        "\ufeff" + format_pairs(),
        unicodedata.normalize("NFD", format_pairs()),
    ],
)
def test_parse_pairs_accepts_separator_and_line_ending_variants(text):
    assert parse_pairs(text.encode(), FILES) == parse_pairs(format_pairs().encode(), FILES)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Adda 1 2", "no person named 'Adda'"),
        ("Ada 1 9", "no file whose name ends in the number 9"),
        ("Ada 1", "neither NAME N1 N2"),
        ("Ada one two", "neither NAME N1 N2"),
        ("Ada -1 2", "neither NAME N1 N2"),
        ("Ada 2 2", "with itself"),
        ("Ada 1 " + "9" * 5000, "at most 1000 characters"),
    ],
)
def test_parse_pairs_reports_number_and_cause_of_invalid_line(line, message):
    with pytest.raises(DataError, match=f"^line 3: .*{message}"):
        parse_pairs(format_pairs(header=f"2 1\n\n{line}\n").encode(), FILES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_pairs().encode("utf-16"), "line 1: .*UTF-8"),
        (format_pairs().encode("cp1252"), "line 3: .*UTF-8"),
        (
            format_pairs(header="10 300\n").encode(),
            "line 1: the header declares 3000 pairs of each kind",
        ),
        (b"Ada 1 2\nAda 1 3", "2 pairs of one person and 0 of two"),
        (b"", "no line of the form"),
    ],
)
def test_parse_pairs_rejects_invalid_encoding_or_counts(content, message):
    with pytest.raises(DataError, match=message):
        parse_pairs(content, FILES)


def test_parse_pairs_rejects_ambiguous_lines():
    with pytest.raises(DataError, match=r"line 1: Ada 1 could be .*0001\.jpg or Ada/1\.png"):
        parse_pairs(
            b"Ada 1 2", [*FILES, LabeledFile("Ada/1.png", "Ada"), LabeledFile("Ada/a.png", "Ada")]
        )
    with pytest.raises(DataError, match="more than one pair"):
        parse_pairs(b"Ada 1 007 2", [*FILES, LabeledFile("x/2.jpg", "Ada 1")])


def test_read_pairs_rejects_missing_or_oversized_file(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"pairs\.txt: No such file"):
        read_pairs(tmp_path / "pairs.txt", FILES)
    monkeypatch.setattr(lfw_pairs_parser, "MAX_BYTES", 1 << 20)
    (tmp_path / "pairs.txt").write_text(format_pairs() * 20_000)
    with pytest.raises(DataError, match=r"pairs\.txt: .*at most 1 MiB"):
        read_pairs(tmp_path / "pairs.txt", FILES)


def test_parse_pairs_raises_only_data_error_on_mutated_input():
    rng, outcomes = random.Random(0), set()
    pieces = [*(bytes([n]) for n in range(256)), *(c.encode() for c in "²٣①\u2028\x85"), b"9" * 900]
    for _ in range(4000):
        content = bytearray(format_pairs(header=rng.choice(["", "2 1\n"])).encode())
        for _ in range(rng.randint(1, 4)):
            offset, source = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
            new = rng.choice([b"", rng.choice(pieces), content[source : source + 9]])
            content[offset : offset + rng.randrange(6)] = new
        try:
            assert {*FILES} >= {*sum(parse_pairs(bytes(content), FILES).pairs, ())}
            outcomes.add("read")
        except DataError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_read_pairs_parses_lfw_into_ten_folds(datasets_directory):
    pairs, folds = read_pairs(
        datasets_directory / "lfw-pairs.txt", list_labeled_files(datasets_directory / "lfw")
    )
    assert (folds, [pair.is_mated for pair in pairs]) == (10, ([True] * 300 + [False] * 300) * 10)
    assert len({label for pair in pairs for label in pair}) == 7701
