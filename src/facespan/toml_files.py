"""Reading and validation of TOML configuration files.

A failure raises `DataError` with only the cause. With `is_secret`, it quotes no line or value.
"""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from facespan.errors import DataError

Predicate = Callable[[Any], object]

_MAX_FILE_BYTES = 100_000


class KeyRule(NamedTuple):
    """The constraint on one key. `expected` describes the valid values in error messages."""

    expected: str
    is_valid: Predicate
    required: bool = True


Schema = dict[str, KeyRule]

TABLE_RULE = KeyRule("a table", lambda value: isinstance(value, dict))


def load_toml(path: Path, *, is_secret: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) <= _MAX_FILE_BYTES:
            document = tomllib.loads(text := content.decode("utf-8-sig"))
            repr(document)  # raises for a value that a later message could not quote
            return document
        cause = f"it is over {_MAX_FILE_BYTES:,} bytes; give the TOML file, not a model"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        cause = f"it is not valid TOML: {error}"
        if is_secret:  # some messages quote a key, which can be a misplaced URL
            cause = re.sub(r"""['"].*[:/@=].*['"]""", "'***'", cause.replace("'='", "="))
        else:
            match = re.search(r"at line (\d+)", cause)
            line = text.split("\n")[int(match[1]) - 1 if match else -1]
            cause += f" in {line.strip()[:120]!r}"
    except (RecursionError, ValueError):
        cause = "a value in it is too long or too deeply nested"
    raise DataError(cause)


def validate_table(
    table: Mapping[str, Any], schema: Schema, prefix: str = "", *, is_secret: bool = False
) -> None:
    """Raise for an unknown, missing or invalid key, which is named after `prefix`."""
    for key, value in table.items():
        if key not in schema:
            from difflib import get_close_matches

            matches = get_close_matches(key.lower(), schema, 1)
            hint = f"did you mean {matches[0]}?" if matches else f"valid keys: {', '.join(schema)}"
            name = "***" if is_secret and not re.fullmatch(r"[\w -]+", key) else key
            raise DataError(f"{prefix + name!r} is not a known key; {hint}")
        if not schema[key].is_valid(value):
            actual = "" if is_secret else f", got {value!r:.100}"
            raise DataError(f"{prefix}{key} must be {schema[key].expected}{actual}")
    for key, rule in schema.items():
        if rule.required and key not in table:
            raise DataError(f"{prefix}{key} is missing; it must be {rule.expected}")


def match_pattern(pattern: str) -> Predicate:
    """Return the predicate of the strings that match `pattern`, in any letter case."""
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value, re.IGNORECASE)
