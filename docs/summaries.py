"""Update the generated summaries of the reference pages: `python -m docs.summaries`.

The summaries are committed, so that the references are useful in a checkout. The site adds the
full docstrings and schemas through `hooks.py`.
"""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

from docs.hooks import describe_service, list_modules, render_table

SUMMARY = re.compile(r"(^<!-- summary: (\w+) ?(.*?) -->\n)(?s:.*?)(?=^<!-- end -->$)", re.M)
INTERNAL_MEMBERS = {"embed_faces", "embed_pages", "list_pages", "search_page"}  # of FaceAnalyzer
PAGES = sorted(Path(__file__).with_name("reference").glob("*.md"))


def get_first_sentence(text):
    return re.split(r"(?<=\.)\s|\n\n", text or "")[0]


def list_parameters(function):
    """Yield the parameter names, with "=" after the optional ones."""
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # only the docstring names these
            sections = re.findall(r"Parameters\n-+\n(.*?)\n\n", inspect.getdoc(function), re.S)
            lines = re.findall(r"^[\w*][\w*, ]*\w", "\n".join(sections), re.M)
            keywords = [key for line in lines for key in line.split(", ") if key not in parameters]
            yield from (
                key if key.startswith("*") else f"{key}=" for key in keywords or [f"**{name}"]
            )
        elif name != "self":
            yield name if parameter.default is parameter.empty else f"{name}="


def describe_callable(name, value):
    """Return the table cells of a function, a class or a property."""
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        name += f"({', '.join(list_parameters(value))})"
    return f"`{name}`", get_first_sentence(inspect.getdoc(value))


def render_exports(module_name):
    module = import_module(module_name)
    values = {name: getattr(module, name) for name in module.__all__}
    rows = [describe_callable(name, value) for name, value in values.items() if callable(value)]
    return render_table(["Name", "Purpose"], rows)


def render_members(*class_paths):
    rows = [
        describe_callable(name if len(class_paths) == 1 else f"{cls.__name__}.{name}", value)
        for cls in map(pkgutil.resolve_name, class_paths)
        for name, value in inspect.getmembers(cls)
        if not name.startswith("_") and name not in INTERNAL_MEMBERS
    ]
    return render_table(["Member", "Purpose"], rows)


def render_modules(package_name):
    rows = [
        (f"`{name}`", get_first_sentence(import_module(name).__doc__))
        for name in list_modules(package_name)
    ]
    return render_table(["Module", "Purpose"], rows)


def render_operations():
    description = describe_service()
    rows = []
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            names = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                schema_name = content["schema"].get("$ref", "").rpartition("/")[2]
                schema = description["components"]["schemas"].get(schema_name, content["schema"])
                names += [f"{name}:" for name in schema.get("properties", ())]
            purpose = get_first_sentence(operation.get("description"))
            rows.append((f"`{method.upper()} {path}`", purpose, " ".join(f"`{n}`" for n in names)))
    return render_table(["Operation", "Purpose", "Query parameters, and `body fields:`"], rows)


def update_summaries(markdown):
    """Return `markdown` with the text after each `summary` comment generated again."""
    generators = {
        "exports": render_exports,
        "members": render_members,
        "modules": render_modules,
        "http": render_operations,
    }
    return SUMMARY.sub(lambda m: f"{m[1]}\n{generators[m[2]](*m[3].split())}\n\n", markdown)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(update_summaries(page.read_text("utf-8")), "utf-8")
