"""Parses pair lists in the format of Labeled Faces in the Wild.

10 300                 folds, and pairs of each kind in a fold; optional
Ada 1 4                two images of one person
Ada 2 Grace 1          images of two people
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from facespan.errors import DataError
from facespan.evaluation.dataset import LabeledFile

DEFAULT_FOLD_COUNT = 10
MAX_BYTES = 1 << 26
MAX_LINE_LENGTH = 1000

# Names are matched token by token, so any separator or quoting style is accepted.
_TOKEN = re.compile(r'[^\s,;|"\u201c\u201d\u200b\ufeff]+')
_NUMBER = re.compile(r"(\d{1,18})(\.0*)?")
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")

Tokens = tuple[str, ...]


class Pair(NamedTuple):
    first: LabeledFile
    second: LabeledFile

    @property
    def is_mated(self) -> bool:
        """Whether both files have the same identity label."""
        return self.first.person == self.second.person


class PairList(NamedTuple):
    pairs: list[Pair]
    folds: int


def read_pairs(path: str | os.PathLike[str], files: Sequence[LabeledFile]) -> PairList:
    """Read a pairs file. The number of one of `files` is the last number in its name."""
    try:
        with Path(path).open("rb") as file:
            return parse_pairs(file.read(MAX_BYTES + 1), files)
    except OSError as error:
        raise DataError(f"{os.fspath(path)}: {error.strerror}") from error
    except DataError as error:
        raise DataError(f"{os.fspath(path)}: {error}") from error


def parse_pairs(content: bytes, files: Sequence[LabeledFile]) -> PairList:
    file_index = _FileIndex(files)
    pairs: list[Pair] = []
    header: list[int] = []
    header_line = 0
    for line, tokens in _tokenize_lines(content):
        if tokens[0].startswith("#") and not file_index.starts_with_name(tokens):
            continue
        numbers = [number for number in map(_parse_number, tokens) if number is not None]
        if not pairs and not header and len(numbers) == len(tokens) <= 2:
            header, header_line = numbers, line
        elif pairs or numbers or file_index.starts_with_name(tokens):  # or else it is a heading
            try:
                pairs.append(file_index.parse_pair(tokens))
            except DataError as error:
                raise DataError(f"line {line}: {error}") from error
    if not pairs:
        raise DataError("found no line of the form NAME N1 N2 or NAME1 N1 NAME2 N2")
    mated_count = sum(pair.is_mated for pair in pairs)
    actual_counts = f"{mated_count} pairs of one person and {len(pairs) - mated_count} of two"
    folds, pairs_per_fold = [1, *header][-2:] if header else (1, 0)
    if header and not mated_count == len(pairs) - mated_count == folds * pairs_per_fold:
        raise DataError(
            f"line {header_line}: the header declares {folds * pairs_per_fold} pairs of each"
            f" kind, but there are {actual_counts}; correct or delete that line"
        )
    if (min_pair_count := min(mated_count, len(pairs) - mated_count)) < 2:
        raise DataError(f"at least 2 pairs of each kind are required, got {actual_counts}")
    return PairList(pairs, folds if folds > 1 else min(DEFAULT_FOLD_COUNT, min_pair_count))


def _tokenize_lines(content: bytes) -> Iterator[tuple[int, Tokens]]:
    """Yield the number and tokens of each nonempty line, without trailing comments."""
    if len(content) > MAX_BYTES:
        raise DataError(f"a pairs list must be at most {MAX_BYTES >> 20} MiB")
    for line, data in enumerate(content.splitlines(), 1):
        text = data.decode(errors="replace")
        if "\ufffd" in text or "\0" in text:
            raise DataError(f"line {line}: this is not UTF-8 text; save the list as UTF-8")
        if len(text) > MAX_LINE_LENGTH:
            raise DataError(f"line {line}: a line must have at most {MAX_LINE_LENGTH} characters")
        if tokens := _split_tokens(re.split(r"\s#\s", text)[0]):
            yield line, tokens


class _FileIndex:
    """Looks up files by person name and file number."""

    def __init__(self, files: Sequence[LabeledFile]) -> None:
        self._people: dict[Tokens, dict[int, list[LabeledFile]]] = {}
        for label in files:
            numbered = self._people.setdefault(_split_tokens(label.person), {})
            if number := _LAST_NUMBER.search(PurePath(label.file).stem):
                numbered.setdefault(int(number[1]), []).append(label)

    def starts_with_name(self, tokens: Tokens) -> bool:
        """Return whether a prefix of `tokens` is a person's name."""
        return any(tokens[: end + 1] in self._people for end in range(len(tokens)))

    def parse_pair(self, tokens: Tokens) -> Pair:
        # Names may contain numbers, so try each token as the first file number.
        interpretations = [
            (tokens[:i], first, tokens[i + 1 : -1] or tokens[:i], second)
            for i in range(1, len(tokens) - 1)
            if (first := _parse_number(tokens[i])) is not None
            and (second := _parse_number(tokens[-1])) is not None
        ]
        text = " ".join(tokens)
        if not interpretations:
            raise DataError(f"{text!r} is neither NAME N1 N2 nor NAME1 N1 NAME2 N2")
        known = [r for r in interpretations if r[0] in self._people and r[2] in self._people]
        if len(known) > 1:
            raise DataError(f"{text!r} can be read as more than one pair")
        name, number, other, other_number = (known or interpretations)[0]
        pair = Pair(self._find_file(name, number), self._find_file(other, other_number))
        if pair.first == pair.second:
            raise DataError(f"{text!r} pairs a file with itself")
        return pair

    def _find_file(self, name: Tokens, number: int) -> LabeledFile:
        person = " ".join(name)
        if name not in self._people:
            raise DataError(f"the dataset has no person named {person!r}")
        matches = self._people[name].get(number, [])
        if not matches:
            raise DataError(f"{person} has no file whose name ends in the number {number}")
        if len(matches) > 1:
            raise DataError(f"{person} {number} could be {matches[0].file} or {matches[1].file}")
        return matches[0]


def _split_tokens(text: str) -> Tokens:
    return tuple(_TOKEN.findall(unicodedata.normalize("NFC", text)))


def _parse_number(token: str) -> int | None:
    match = _NUMBER.fullmatch(token)
    return int(match[1]) if match else None
