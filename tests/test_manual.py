"""Run the manual's examples, and check its links and its generated pages."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import facespan
from benchmarks import datasets
from benchmarks.code_blocks import read_code_blocks, read_script
from benchmarks.robustness import installs
from benchmarks.speed import service
from docs import summaries
from facespan import estimators
from tests.inference.mock_hub import run_mock_hub

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
POSTGRES_URL = "postgresql://localhost/faces"
INTERPRETERS = {"sh": ["bash", "-exc"], "python": [sys.executable, "-c"]}
MARKS = {"engines.md": pytest.mark.real_data("Pointing'04")}
# `bash` is for commands that install software or start a server.
UNEXECUTED_LANGUAGES = {"bash", "json", "math", "text", "toml", "xml"}


def collect_examples():
    """Yield one script for each page and executable language that has examples."""
    for page in PAGES:
        if page.parent.name == "benchmarks":  # tests/benchmarks runs these, on their datasets
            continue
        for language in INTERPRETERS:
            if script := read_script(page, language):
                test_id = f"{page.relative_to(ROOT)}-{language}"
                yield pytest.param(language, script, id=test_id, marks=MARKS.get(page.name, ()))


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, input_cases_directory, sface_reference):
    """A directory with the files and the gallery that the examples refer to."""
    directory = tmp_path_factory.mktemp("manual")
    first_series, second_series = datasets.list_pointing(1), datasets.list_pointing(2)
    sources = {
        "party.jpg": input_cases_directory / "group.jpg",
        "party.mp4": input_cases_directory / "hard_cut.mp4",
        "ada.jpg": first_series["Person03"][0],
        "ada.mp4": input_cases_directory / "plain.mp4",
    }
    for index in (1, 2):
        sources[f"visitor-{index}.jpg"] = second_series["Person03"][index]
        sources[f"photos/{index}.jpg"] = second_series["Person01"][index]
    for name in list(first_series)[7:]:
        sources[f"people/{name}/badge.jpg"] = first_series[name][0]
        sources |= {f"people/{name}/door-{i}.jpg": second_series[name][i] for i in (1, 2)}
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, directory / name)
    pairs = "Person08 1 2\nPerson08 1 Person09 1\nPerson09 1 2\nPerson09 2 Person10 1\n"
    (directory / "pairs.txt").write_text(pairs)
    with facespan.Gallery(directory / "faces.db", sface_reference) as gallery:
        gallery.enroll("Ada", directory / "ada.jpg")
        gallery.enroll_folder(directory / "people")
    return directory


@pytest.mark.parametrize(("language", "script"), list(collect_examples()))
def test_example_exits_successfully(
    language, script, example_directory, tmp_path, sface_reference, request
):
    directory = shutil.copytree(example_directory, tmp_path / "user")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FACESPAN_TOKEN": service.TOKEN,
        # Python examples create galleries, and without the real data `sface` is a substitute.
        "FACESPAN_ENGINE": sface_reference if language == "python" else "",
    }
    script = script.replace("camera:0", "party.mp4")
    if POSTGRES_URL in script:
        script = script.replace(POSTGRES_URL, request.getfixturevalue("postgres").new_schema())
    with ExitStack() as stack:
        if "localhost:8000" in script:
            request.getfixturevalue("find_program")("curl")
            port, _ = stack.enter_context(service.run_server(directory / "faces.db"))
            script = script.replace("localhost:8000", f"-f --noproxy '*' 127.0.0.1:{port}")
        process = subprocess.run(
            [*INTERPRETERS[language], script],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert process.returncode == 0, process.stderr


@pytest.mark.real_data("SFace")
def test_readme_commands_run_from_a_wheel_with_a_mock_hub(
    example_directory, data_directory, tmp_path
):
    """The first run: no gallery, no model files and an empty cache."""
    site, (_, wheel) = tmp_path / "site", installs.build_distributions(tmp_path)
    pip = sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"
    subprocess.run([*pip, "--target", site, wheel], check=True)
    directory = shutil.copytree(
        example_directory, tmp_path / "user", ignore=shutil.ignore_patterns("faces.db*")
    )
    names = datasets.YUNET_FILE, datasets.SFACE_FILE
    files = {name: (data_directory / "models" / name).read_bytes() for name in names}
    with run_mock_hub(files) as hub:
        environment = {
            "PATH": f"{site / 'bin'}{os.pathsep}{os.defpath}",
            "PYTHONPATH": str(site),  # precedes the editable installation
            "HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }

        def run_script(language, script):
            options = {"cwd": directory, "env": environment, "capture_output": True, "text": True}
            process = subprocess.run([*INTERPRETERS[language], script], **options)
            assert process.returncode == 0, process.stderr
            return process

        first_run = run_script("sh", read_script(ROOT / "README.md", "sh"))
        assert {Path(path).name for path, _ in hub.requests} == files.keys()
        hub.requests.clear()
        script = f"{read_script(ROOT / 'README.md', 'python')}\nprint(facespan.__file__)"
        second_run = run_script("python", script)
    assert re.search(r"party\.jpg +match +Ada", first_run.stdout)
    assert first_run.stderr.count(f"Optimizing {datasets.SFACE_FILE}") == 1
    assert str(site) in second_run.stdout
    assert (second_run.stderr, hub.requests) == ("", [])


def test_every_code_block_declares_a_known_language():
    """An example marked `shell` or `py` would otherwise never be run."""
    for page in PAGES:
        languages = {language for language, _ in read_code_blocks(page)}
        assert languages <= {*INTERPRETERS, *UNEXECUTED_LANGUAGES}, page


def test_links_outside_the_site_resolve_to_files_and_headings():
    """MkDocs validates only the pages under `docs/`."""
    for page in ROOT.glob("*.md"):
        for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            text = (ROOT / (file or page.name)).read_text("utf-8", "replace")  # or an image
            headings = re.findall(r"^#+ (.*)", re.sub(r"[^\w\s#-]", "", text).lower(), re.M)
            assert not anchor or anchor in [h.replace(" ", "-") for h in headings], (file, anchor)


def test_summaries_of_the_references_are_current():
    for page in summaries.PAGES:
        text = page.read_text("utf-8")
        assert text == summaries.update_summaries(text), "run `python -m docs.summaries`"


def test_site_documents_every_export_and_loads_no_remote_resource(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    html = "".join(page.read_text("utf-8") for page in tmp_path.rglob("*.html"))
    for module in (facespan, estimators):
        for name in module.__all__:
            assert f'id="{module.__name__}.{name}"' in html
    assert 'id="facespan-identify"' in html
    assert 'id="post-v1identify"' in html
    assert not re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="(?:https?:)?//[^"]*', html)
