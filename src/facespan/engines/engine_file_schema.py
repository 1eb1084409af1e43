"""Validation rules for the tables of an engine file."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from facespan.errors import EngineError

Predicate = Callable[[Any], object]


class KeyRule(NamedTuple):
    """The constraint on one key. `expected` describes the valid values in error messages."""

    expected: str
    is_valid: Predicate
    required: bool = True


Schema = dict[str, KeyRule]


def validate_table(table: Mapping[str, Any], schema: Schema, prefix: str = "") -> None:
    """Raise `EngineError` for an unknown, missing or invalid key, which is named after `prefix`."""
    for key, value in table.items():
        if key not in schema:
            from difflib import get_close_matches

            matches = get_close_matches(key.lower(), schema, 1)
            hint = f"did you mean {matches[0]}?" if matches else f"valid keys: {', '.join(schema)}"
            raise EngineError(f"{prefix + key!r} is not a known key; {hint}")
        if not schema[key].is_valid(value):
            raise EngineError(f"{prefix}{key} must be {schema[key].expected}, got {value!r:.100}")
    for key, rule in schema.items():
        if rule.required and key not in table:
            raise EngineError(f"{prefix}{key} is missing; it must be {rule.expected}")


def create_choice_rule(*choices: str) -> KeyRule:
    """Create the rule for a required key with enumerated, case-insensitive values."""
    expected = " or ".join(f'"{choice}"' for choice in choices)
    return KeyRule(expected, _match_pattern("|".join(map(re.escape, choices))))


def broadcast_to_channels(value: Any) -> list[Any]:
    """Repeat a scalar for the three color channels."""
    return value if isinstance(value, list) else [value] * 3


def _match_pattern(pattern: str) -> Predicate:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value, re.IGNORECASE)


def _match_range(low: float, high: float) -> Predicate:
    return lambda value: type(value) in (int, float) and low <= value <= high


def _match_channel_range(low: float, high: float) -> Predicate:
    def is_valid(value: Any) -> bool:
        values = broadcast_to_channels(value)
        return len(values) == 3 and all(map(_match_range(low, high), values))

    return is_valid


_is_text_line = _match_pattern(r"(?=\S)[^\x00-\x1f\x7f-\x9f]+")
_TABLE_RULE = KeyRule("a table", lambda value: isinstance(value, dict))
ENGINE_SCHEMA = {
    "name": KeyRule("a line of text", _is_text_line, required=False),
    "detector": _TABLE_RULE,
    "descriptor": _TABLE_RULE,
}
MODEL_FILE_SCHEMA = {
    "file": KeyRule("a file name", _is_text_line),
    "sha256": KeyRule("64 hexadecimal digits", _match_pattern("[0-9a-f]{64}"), required=False),
    "repo": KeyRule(
        'a hub repository, "owner/name"', _match_pattern(r"[\w.-]+/[\w.-]+"), required=False
    ),
    "revision": KeyRule(
        "a commit's 40 hexadecimal digits", _match_pattern("[0-9a-f]{40}"), required=False
    ),
}
PREPROCESSING_SCHEMA = {
    "channels": create_choice_rule("rgb", "bgr"),
    "mean": KeyRule("one number from 0 to 255, or three", _match_channel_range(0, 255)),
    "std": KeyRule(
        "one number or three, for 0-255 pixels and so at least 1", _match_channel_range(1, 1e6)
    ),
    "output": KeyRule("the name of one of the network's outputs", _is_text_line, required=False),
}
SCORE_SCHEMA = {
    "threshold": KeyRule("a cosine, a number between -1 and 1", _match_range(-0.9999, 0.9999)),
    "identification_threshold": KeyRule(
        "a cosine, a number between -1 and 1", _match_range(-0.9999, 0.9999), required=False
    ),
    "impostor_mean": KeyRule(
        "a cosine, a number between -1 and 1", _match_range(-1, 1), required=False
    ),
    "condition_weight": KeyRule("a number from 0 to 1", _match_range(0, 1), required=False),
    "set_weight": KeyRule("a number from 0 to 1", _match_range(0, 1), required=False),
}
