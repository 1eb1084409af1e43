"""The review page in Chromium: `python -m benchmarks.speed.review_page [scale|naming] [DIRECTORY]`.

DIRECTORY caches the galleries between runs.
"""

import shutil
import socket
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread

import numpy as np
import uvicorn
from playwright.sync_api import sync_playwright

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery
from facespan.collection.linkage import update_linkage
from facespan.methods.linalg import normalize_rows
from facespan.server import create_app
from facespan.storage.path_store import FileStatus

FACE_COUNT, CLUSTER_COUNT, PERSON_COUNT, FACES_PER_FILE = 50_000, 2_000, 200, 4
TOKEN = "benchmark"

# Resolves to the milliseconds from `action` until each condition holds in a rendered frame.
MEASURE_SCRIPT = """async ([action, ...conditions]) => {
    const query = (selector) => document.querySelector(selector);
    const isInViewport = (node) => node.getBoundingClientRect().top < innerHeight;
    const hasImages = (selector) => query(selector) && [...document.querySelectorAll(selector)]
        .filter(isInViewport).every((image) => image.naturalWidth || image.title);
    const target = action.target && query(action.target);
    const previous = query(conditions[0].removed ?? "body");
    document.querySelector("#notices").replaceChildren();
    if (action.hash) query("main").replaceChildren();
    const start = performance.now();
    if (action.hash) location.hash = action.hash;
    else if (action.name) {
        target.value = action.name;
        target.form.requestSubmit();
    } else if (action.key) {
        target.focus();
        target.dispatchEvent(new KeyboardEvent("keydown", { key: action.key, bubbles: true }));
    } else target.click();
    const times = [];
    for (const { present, images, text } of conditions) {
        const isMet = () => (present ? query(present) : images ? hasImages(images)
            : text ? query("#notices").textContent.includes(text) : !previous.isConnected);
        do await new Promise(requestAnimationFrame); while (!isMet());
        times.push(performance.now() - start);
    }
    return times;
}"""
# It waits and reads in one step, because the list can be between two pages in the meantime.
_FOCUSED_FACES_SCRIPT = """() => {
    const card = document.querySelector(".cluster:not([aria-busy]):has(input:focus)");
    if (card) return [...card.querySelectorAll(".tile")].map((tile) => tile.dataset.id);
    return document.querySelector(".clusters ~ .empty:not([hidden])") && [];
}"""


@contextmanager
def open_page(gallery):
    """Serve `gallery`, and yield a signed-in page."""
    server = uvicorn.Server(uvicorn.Config(create_app(gallery, TOKEN), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, sync_playwright() as playwright:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/#token={TOKEN}")
            page.wait_for_selector("h1")
            yield page
            browser.close()
        finally:
            server.should_exit = True
            thread.join()


def build_synthetic_gallery(path, face_count, cluster_count, person_count):
    """Store random embeddings, with the crop and the file of one real photo."""
    photo = datasets.get_data_directory() / "data" / "solvay-1927.jpg"
    (links := path.with_suffix("")).mkdir()
    random = np.random.default_rng(0)
    with Gallery(path, datasets.get_engine_reference()) as gallery:
        gallery.index_files(photo)
        store = gallery._resources.store
        template = store.collection.load_template_with_crops(store.collection.list_faces()[0])
        [observation] = template.observations
        gallery.kept.clear()

        def draw_vectors(count):
            return normalize_rows(random.standard_normal((count, len(observation.embedding)), "f4"))

        centers = draw_vectors(person_count + cluster_count)
        references = normalize_rows(centers[:person_count] + 0.7 * draw_vectors(person_count))
        gallery.enroll_descriptors([f"Person {i}" for i in range(person_count)], references)
        # A fifth of the faces show enrolled people, and cluster sizes have a long tail.
        weights = 1 / np.arange(10, cluster_count + 10)
        known_count = face_count // 5
        owners = random.permutation([
            *random.integers(person_count, size=known_count),
            *person_count + np.arange(cluster_count),
            *person_count + random.choice(
                cluster_count, face_count - known_count - cluster_count, p=weights / weights.sum()
            ),
        ])  # fmt: skip
        noise = random.uniform(0.6, 1.5, (face_count, 1)).astype("f4") * draw_vectors(face_count)
        templates = [
            replace(template, observations=(replace(observation, embedding=vector),))
            for vector in normalize_rows(centers[owners] + noise)
        ]
        with store.write_transaction():
            face_ids, status = [], FileStatus.from_path(photo)
            for start in range(0, face_count, FACES_PER_FILE):
                (link := links / f"{start}.jpg").symlink_to(photo)
                file_id = store.collection.insert_file(str(link), start.to_bytes(32), False, None)
                store.paths.save_paths([(str(link), file_id, status)])
                file_templates = templates[start : start + FACES_PER_FILE]
                face_ids += store.collection.insert_faces(file_id, file_templates)
            cluster_ids = store.clusters.create_clusters(cluster_count)
            store.clusters.assign_faces(
                {
                    face_id: cluster_ids[owner - person_count]
                    for face_id, owner in zip(face_ids, owners.tolist(), strict=True)
                    if owner >= person_count
                }
            )
        update_linkage(store, gallery.face_space()[0])


def measure_scale(directory, sizes=(FACE_COUNT, CLUSTER_COUNT, PERSON_COUNT), repeat_count=3):
    """Return rows of a step, its two median times and this process's CPU time, in seconds."""
    if not (path := directory / "scale.db").exists():
        build_synthetic_gallery(path, *sizes)
    tiles, toast = ({"present": ".tile"}, {"images": ".tile img"}), {"present": ".toast"}
    clusters = tiles[0], {"images": ".clusters:has(> :nth-child(6)) img"}
    steps = {
        "Open Clusters": ({"hash": "review/clusters"}, *clusters),
        "Name a cluster": (
            {"target": ".cluster input", "name": "New"},
            {"present": ".cluster[aria-busy], .toast"},
            toast,
        ),
        "Undo": ({"target": "#undo"}, toast, {"text": "Undone"}),
        "Open Uncertain": ({"hash": "review/uncertain"}, *tiles),
        "Confirm a face": ({"target": ".tile", "key": "y"}, {"removed": ".tile"}, toast),
        "Reject a face": ({"target": ".tile", "key": "n"}, {"removed": ".tile"}, toast),
        "Open People": ({"hash": "people"}, {"present": ".person"}, {"images": ".person img"}),
        "Open a person": ({"hash": "people/1"}, *tiles),
        "Open Unknown": ({"hash": "review/unknown"}, *tiles),
        "Ignore a face": ({"target": ".tile", "key": "i"}, {"removed": ".tile"}, toast),
        "Open Ignored": ({"hash": "review/ignored"}, *tiles),
        "Open the viewer": (
            {"target": ".tile"},
            {"present": ".faces li"},
            {"images": ".frame img"},
        ),
        "Open Clusters after corrections": ({"hash": "review/clusters"}, *clusters),
    }
    measurements = {name: [] for name in steps}
    with Gallery(shutil.copy(path, directory / "copy.db")) as gallery, open_page(gallery) as page:
        for _ in range(repeat_count):
            for name, step in steps.items():
                start = time.process_time()
                times = page.evaluate(MEASURE_SCRIPT, step)
                cpu_seconds = time.process_time() - start
                measurements[name].append([*(each / 1000 for each in times), cpu_seconds])
                page.wait_for_timeout(1000)  # the user looks at the result
            page.get_by_text("Looking for new clusters").wait_for(state="detached")
            page.get_by_role("link", name="Enroll").click()
            page.wait_for_selector("form.enroll")
    return [(name, *map(median, zip(*rows, strict=True))) for name, rows in measurements.items()]


def measure_naming(directory, person_count=30, photo_count=400):
    """Name each cluster of several faces after its majority, by keyboard. Return the counts."""
    people = list(datasets.list_dataset("cfp").values())[:person_count]
    photos = sorted(chain.from_iterable(people), key=lambda photo: photo.name)[:photo_count]
    if not (path := directory / "naming.db").exists():
        with Gallery(path, datasets.get_engine_reference()) as gallery:
            gallery.index_files(photos)
    with Gallery(shutil.copy(path, directory / "copy.db")) as gallery, open_page(gallery) as page:
        owners = {row.face_id: Path(row.file).parent.name for row in gallery.find_faces()}
        page.get_by_role("link", name="Review").press("Enter")
        page.get_by_role("link", name="Clusters", exact=True).press("Enter")
        page.wait_for_selector(".cluster input:focus")
        action_count = 2
        while len(ids := page.wait_for_function(_FOCUSED_FACES_SCRIPT).json_value()) > 1:
            [(name, _)] = Counter(owners[int(each)] for each in ids).most_common(1)
            page.keyboard.type(f"{name}\n")
            page.wait_for_selector(".cluster[aria-busy]", state="detached")
            action_count += 1
        rows = gallery.find_faces()
    correct_files = {row.file for row in rows if row.name == Path(row.file).parent.name}

    def format_recall(pose):
        selected = [str(photo) for photo in photos if photo.name.startswith(pose)]
        return f"{len(correct_files.intersection(selected))} of {len(selected)}"

    return {
        "Actions": action_count,
        "People named": len({row.name for row in rows} - {None}),
        "Frontal photos named correctly": format_recall("frontal"),
        "Profile photos named correctly": format_recall("profile"),
        "Faces named wrongly": sum(row.name not in (None, owners[row.face_id]) for row in rows),
    }


def main():
    tasks = sys.argv[1:2] or ["scale", "naming"]
    with TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[2] if sys.argv[2:] else temporary_directory)
        if "scale" in tasks:
            rows = [(name, *(f"{t:.2f}" for t in ts)) for name, *ts in measure_scale(directory)]
            print(format_table(("Step", "Shown (s)", "Complete (s)", "Python CPU (s)"), rows))
        if "naming" in tasks:
            print(format_table(("Measure", "Result"), measure_naming(directory).items()))


if __name__ == "__main__":
    main()
