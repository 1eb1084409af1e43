"""Validation rules for the tables of an engine file."""

import re
from functools import partial
from typing import Any

from facespan.toml_files import TABLE_RULE, KeyRule, Predicate, match_pattern


def create_choice_rule(*choices: str) -> KeyRule:
    """Create the rule for a required key with enumerated, case-insensitive values."""
    expected = " or ".join(f'"{choice}"' for choice in choices)
    return KeyRule(expected, match_pattern("|".join(map(re.escape, choices))))


def broadcast_to_channels(value: Any) -> list[Any]:
    """Repeat a scalar for the three color channels."""
    return value if isinstance(value, list) else [value] * 3


def _match_range(low: float, high: float) -> Predicate:
    return lambda value: type(value) in (int, float) and low <= value <= high


def _match_channel_range(low: float, high: float) -> Predicate:
    def is_valid(value: Any) -> bool:
        values = broadcast_to_channels(value)
        return len(values) == 3 and all(map(_match_range(low, high), values))

    return is_valid


_is_text_line = match_pattern(r"(?=\S)[^\x00-\x1f\x7f-\x9f]+")
_create_optional_rule = partial(KeyRule, required=False)
_COSINE = "a cosine, a number between -1 and 1"
ENGINE_SCHEMA = {
    "name": _create_optional_rule("a line of text", _is_text_line),
    "detector": TABLE_RULE,
    "descriptor": TABLE_RULE,
}
MODEL_FILE_SCHEMA = {
    "file": KeyRule("a file name", _is_text_line),
    "sha256": _create_optional_rule("64 hexadecimal digits", match_pattern("[0-9a-f]{64}")),
    "repo": _create_optional_rule(
        'a hub repository, "owner/name"', match_pattern(r"[\w.-]+/[\w.-]+")
    ),
    "revision": _create_optional_rule(
        "a commit's 40 hexadecimal digits", match_pattern("[0-9a-f]{40}")
    ),
}
PREPROCESSING_SCHEMA = {
    "channels": create_choice_rule("rgb", "bgr"),
    "mean": KeyRule("one number from 0 to 255, or three", _match_channel_range(0, 255)),
    "std": KeyRule(
        "one number or three, for 0-255 pixels and so at least 1", _match_channel_range(1, 1e6)
    ),
    "output": _create_optional_rule("the name of one of the network's outputs", _is_text_line),
}
SCORE_SCHEMA = {
    "threshold": KeyRule(_COSINE, _match_range(-0.9999, 0.9999)),
    "identification_threshold": _create_optional_rule(_COSINE, _match_range(-0.9999, 0.9999)),
    "impostor_mean": _create_optional_rule(_COSINE, _match_range(-1, 1)),
    "condition_weight": _create_optional_rule("a number from 0 to 1", _match_range(0, 1)),
    "set_weight": _create_optional_rule("a number from 0 to 1", _match_range(0, 1)),
}
