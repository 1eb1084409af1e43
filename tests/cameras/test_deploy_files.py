"""The files in `deploy/` must agree with the command, the routes and the package."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from facespan.cli.commands.serve import run_server as serve_command
from facespan.server import create_app
from tests.server.conftest import run_server

ROOT = Path(__file__).parents[2]
UNIT, DOCKERFILE, COMPOSE = (
    (ROOT / "deploy" / name).read_text()
    for name in ("facespan.service", "Dockerfile", "compose.yaml")
)


def find_value(text, prefix):
    [value] = re.findall(rf"^ *{prefix}(.*)", text, re.MULTILINE)
    return value


def test_commands_variables_and_extras_exist():
    services = yaml.safe_load(COMPOSE)["services"]
    for program, name, *arguments in (
        shlex.split(find_value(UNIT, "ExecStart=")),
        json.loads(find_value(DOCKERFILE, "ENTRYPOINT ")) + services["facespan"]["command"],
    ):
        assert (Path(program).name, name) == ("facespan", serve_command.name)
        options = serve_command.make_context(name, arguments).params
        assert options["port"] == 8000 and "cameras" in options["cameras"]
    settings = (ROOT / "docs" / "reference" / "settings.md").read_text("utf-8")
    for variable in re.findall(r"FACESPAN_\w+", UNIT + DOCKERFILE + COMPOSE):
        assert f"`{variable}`" in settings
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert {*find_value(DOCKERFILE, r"RUN pip .*\[").strip(']"').split(",")} < extras.keys()
    users = find_value(DOCKERFILE, "USER "), services["postgres"]["user"]
    assert (*users, find_value(UNIT, "DynamicUser=")) == ("10001", "postgres", "yes")


@pytest.mark.parametrize("kind", ["systemd", "docker"])
def test_health_check_passes_only_while_the_service_runs(kind, known_gallery, find_program):
    if kind == "systemd":
        _, *arguments = shlex.split(find_value(UNIT, "ExecStartPost="))
        command = [find_program("curl"), *arguments, "--retry", "0"]
    else:
        command = [sys.executable, *json.loads(find_value(DOCKERFILE, "CMD "))[1:]]
    with run_server(create_app(known_gallery, "token")) as port:
        command = [each.replace(":8000", f":{port}") for each in command]
        assert subprocess.run(command).returncode == 0
    assert subprocess.run(command).returncode != 0
