"""MkDocs hooks: directory navigation, generated reference sections and MathML equations."""

import inspect
import json
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import click
from latex2mathml.converter import convert as convert_to_mathml

from facespan.cli import app as cli_app
from facespan.server import create_app

DIRECTIVE = re.compile(r"^<!-- generate: (\w+) ?(.*?) -->$", re.M)
MATH_BLOCK = re.compile(r"^```math\n(.*?)^```", re.M | re.S)


def on_config(config):
    """Replace each `Title: directory/` navigation entry with the pages of that directory."""
    root = Path(config.docs_dir)
    for section in config.nav:
        if isinstance(section, dict):
            for title, directory in section.items():
                pages = sorted(root.glob(f"{directory}*.md"), key=lambda p: (p.stem != "index", p))
                section[title] = [page.relative_to(root).as_posix() for page in pages]


def on_page_markdown(markdown, **_):
    """Expand `generate` comments, and render `math` blocks so that no script is needed."""
    generators = {
        "python": render_module,
        "modules": render_package,
        "commands": render_commands,
        "http": render_http_api,
    }
    markdown = DIRECTIVE.sub(
        lambda match: "\n\n".join(generators[match[1]](*match[2].split())), markdown
    )
    return MATH_BLOCK.sub(lambda match: convert_to_mathml(match[1], display="block"), markdown)


def render_table(headings, rows):
    """Return a Markdown table, or an empty string if there are no rows."""
    lines = [headings, ["---"] * len(headings), *rows] if rows else []
    return "\n".join(
        "| " + " | ".join(escape_text(" ".join(cell.split())) for cell in line) + " |"
        for line in lines
    )


def escape_text(text):
    """Escape the characters outside code spans that Markdown would interpret."""
    return re.sub(r"`[^`]*`|[<*|]", lambda m: m[0] if len(m[0]) > 1 else f"&#{ord(m[0])};", text)


def render_module(module_name):
    """Yield a mkdocstrings directive for each name in the module's `__all__`."""
    for name in import_module(module_name).__all__:
        yield f"::: {module_name}.{name}"


def list_modules(package_name):
    package = import_module(package_name)
    return [each.name for each in pkgutil.iter_modules(package.__path__, f"{package_name}.")]


def render_package(package_name):
    """Yield a mkdocstrings directive for the functions and classes of each module."""
    for name in list_modules(package_name):
        yield f'::: {name}\n    options:\n      filters: ["!^_", "!^[A-Z0-9_]+$"]'


def describe_service():
    # The gallery is only accessed once the application starts.
    return create_app(None, "token").openapi()


def render_commands():
    """Yield the usage, description and options of each command."""
    group = next(item for item in vars(cli_app).values() if isinstance(item, click.Group))
    parent = click.Context(group, info_name="facespan")
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield f"## facespan {name}"
        yield f"```text\n{command.get_usage(context)}\n```"
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            # Click marks a preformatted paragraph with a backspace character.
            is_preformatted = paragraph.startswith("\b")
            yield f"```text{paragraph[1:]}\n```" if is_preformatted else escape_text(paragraph)
        options = (option for option in command.params if isinstance(option, click.Option))
        records = filter(None, (option.get_help_record(context) for option in options))
        yield render_table(["Option", "Description"], [(f"`{a}`", b) for a, b in records])


def render_http_api():
    """Yield the operations and schemas of the service's OpenAPI description."""
    description = describe_service()
    yield "## Operations"
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield f"### `{method.upper()} {path}`"
            yield operation.get("description", "")
            yield render_table(
                ["Parameter", "In", "Type", "Default", "Description"],
                [
                    (f"`{p['name']}`", p["in"], *describe_field(p["schema"], p["required"]))
                    for p in operation.get("parameters", ())
                ],
            )
            if "requestBody" in operation:
                yield f"Request body: {describe_content(operation['requestBody'])}."
            yield render_table(
                ["Status", "Meaning", "Body"],
                [
                    (status, response["description"], describe_content(response))
                    for status, response in operation["responses"].items()
                ],
            )
    yield "## Schemas"
    for name, schema in description["components"]["schemas"].items():
        yield f"### {name}"
        yield schema.get("description", "").split("\n\n")[0]
        if "properties" not in schema:
            yield f"Type: {describe_type(schema)}."
        yield render_table(
            ["Field", "Type", "Default", "Description"],
            [
                (f"`{field}`", *describe_field(value, field in schema.get("required", ())))
                for field, value in schema.get("properties", {}).items()
            ],
        )


def describe_content(body):
    """Return the schemas and media types of a request or response body."""
    return ", ".join(
        f"{describe_type(content.get('schema', {}))} as `{media_type}`"
        for media_type, content in body.get("content", {}).items()
    )


def describe_field(schema, is_required):
    """Return the type, default and description cells of a field."""
    default = f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
    description = schema.get("description", "")
    return describe_type(schema), "required" if is_required else default, description


def describe_type(schema):
    """Return the type of a JSON schema, with links to named schemas."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(describe_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"array of {describe_type(schema['items'])}"
    if "prefixItems" in schema:
        return f"[{', '.join(map(describe_type, schema['prefixItems']))}]"
    return "file" if "contentMediaType" in schema else schema.get("type", "data")
