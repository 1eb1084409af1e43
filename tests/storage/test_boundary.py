"""Only `facespan.storage` may access a database connection or contain SQL."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import facespan

PACKAGE_DIRECTORY = Path(facespan.__file__).parent
DATABASE_ACCESS_PATTERN = re.compile(
    r"\b(sqlite3|psycopg|pgvector|connect_database|_database)\b"
    r"|\bstorage(\.| import .*)(backends|schema|sql_batching)\b"
    r"|\b(SELECT .* FROM|INSERT INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA)\b"
)


def find_database_access(source):
    """Return the imports, attributes and string literals in `source` that access a database."""
    tree = ast.parse(source)
    statement_values = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    nodes = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute | ast.JoinedStr)
        or (isinstance(node, ast.Constant) and node not in statement_values)  # skips docstrings
    )
    return [code for code in map(ast.unparse, nodes) if DATABASE_ACCESS_PATTERN.search(code)]


def test_modules_outside_storage_do_not_access_the_database():
    violations = {
        str(path): matches
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "storage")
        and (matches := find_database_access(path.read_text(encoding="utf-8")))
    }
    assert violations == {}


@pytest.mark.parametrize(
    "source",
    [
        "import sqlite3",
        "from facespan.storage import schema",
        "from facespan.storage.backends.base import Database",
        "from facespan.storage.connection import connect_database",
        "store.collection._database.close()",
        "query = f'SELECT {column} FROM people'",
    ],
)
def test_find_database_access_detects_violation(source):
    assert find_database_access(source)


def test_opening_a_gallery_does_not_import_pydantic(tmp_path):
    script = "import sys, facespan; facespan.Gallery('faces.db', 'classic'); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert "facespan.storage.gallery_store" in modules
    assert "pydantic" not in modules
