"""Validation and normalization of person names."""

import re
import unicodedata

from facespan.errors import UsageError

MAX_NAME_LENGTH = 200
RESERVED_NAME = "unknown"  # the status and the label of an unmatched face

# Invisible characters outside the category Cf: fillers, joiners and variation selectors.
_INVISIBLE_PATTERN = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC with its whitespace collapsed, or raise `UsageError`."""
    if not isinstance(name, str):
        raise UsageError(f"a name must be a string, not {type(name).__name__}; pass str(name)")
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"a name has at most {MAX_NAME_LENGTH} characters, not {len(name)}")
    # Pasted text can contain invisible zero-width spaces and byte-order marks.
    visible = name.replace("\u200b", "").replace("\ufeff", "")
    normalized = " ".join(unicodedata.normalize("NFC", visible).split())
    if not normalized:
        raise UsageError("a name cannot be empty")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in normalized):
        raise UsageError(f"the name {name!a} contains a control character or invalid Unicode")
    return normalized


def compute_name_key(name: str) -> str:
    """Compute a key that is equal for names that differ only by case or invisible characters.

    Galleries store the key, so a change to this function requires a migration.
    """
    if name.isascii():
        return name.lower()
    visible = "".join(
        character
        for character in _INVISIBLE_PATTERN.sub("", name)
        if unicodedata.category(character) != "Cf"
    )
    folded = unicodedata.normalize("NFD", visible).casefold()
    return " ".join(unicodedata.normalize("NFC", folded).split())


def validate_new_name(name: str) -> None:
    """Raise `UsageError` if `name` is invisible or reserved. Stored names are exempt."""
    if not (key := compute_name_key(name)):
        raise UsageError(f"the name {name!a} has no visible character")
    if key == RESERVED_NAME:
        raise UsageError(
            f"the name {name!r} is reserved for unmatched faces", reason_code="reserved_name"
        )
