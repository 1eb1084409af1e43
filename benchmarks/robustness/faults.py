"""Gallery integrity under SIGKILL and under concurrent readers and writers."""

import hashlib
import multiprocessing
import random
import shutil
import sqlite3
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery, GalleryError

PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    ["facespan.gallery.training", "facespan.inference.session", "scipy.linalg"]
)

OPERATIONS = {
    "enroll": lambda gallery, _: gallery.enroll("s40", datasets.list_orl()["s40"], cropped=True),
    "remove": lambda gallery, _: gallery.remove("s2"),
    "adapt": lambda gallery, _: gallery.adapt(method="whitening"),
    "reindex": lambda gallery, _: gallery.reindex(datasets.get_engine_reference()),
    "import": lambda gallery, backup_path: gallery.import_(backup_path),
}


def compute_gallery_digest(path):
    """Return a digest of the gallery's contents, or None if it is missing or empty."""
    try:
        gallery = Gallery(path, create=False)
    except GalleryError as error:
        assert "there is no gallery" in str(error), error
        return None
    with gallery, closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if not gallery.people():
            return None
        tables = "gallery", "people", "samples", "crops", "space_people"
        rows = [connection.execute(f"SELECT * FROM {name}").fetchall() for name in tables]
        return hashlib.sha256(repr((rows, gallery.method)).encode()).hexdigest()


def _run_operation(name, path, backup_path, pipe):
    with Gallery(path, None if path.exists() else "classic") as gallery:
        pipe.send("started")
        OPERATIONS[name](gallery, backup_path)
        pipe.send("acknowledged")


def _run_and_kill(name, base_path, backup_path, wait):
    """Run an operation on a copy, kill it when `wait` returns, and inspect the result."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "faces.db")
        if name != "import":
            shutil.copy(base_path, path)
        parent_pipe, child_pipe = PROCESS_CONTEXT.Pipe()
        process = PROCESS_CONTEXT.Process(
            target=_run_operation, args=(name, path, backup_path, child_pipe)
        )
        process.start()
        assert parent_pipe.poll(120)
        parent_pipe.recv()
        start = time.perf_counter()
        wait(parent_pipe, journal := Path(f"{path}-journal"))
        seconds = time.perf_counter() - start
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        in_transaction = journal.exists()
        return compute_gallery_digest(path), parent_pipe.poll(), in_transaction, seconds


def run_kill_trials(trial_count=200, seed=0):
    """Kill half of the operations at a random time, and half just after the journal appears."""
    rng, outcomes = random.Random(seed), {name: Counter() for name in OPERATIONS}
    with TemporaryDirectory() as directory:
        base_path, backup_path = Path(directory, "base.db"), Path(directory, "base.zip")
        with Gallery(base_path, "classic") as gallery:
            for name, image_paths in list(datasets.list_orl().items())[:16]:
                gallery.enroll(name, image_paths[:3], cropped=True, force=True)
            gallery.export(backup_path)
        for name, counts in outcomes.items():
            initial_digest = None if name == "import" else compute_gallery_digest(base_path)
            final_digest, acknowledged, _, seconds = _run_and_kill(
                name, base_path, backup_path, lambda p, _: p.poll(120)
            )
            assert acknowledged and final_digest != initial_digest

            def wait_random_duration(*_, seconds=seconds):
                time.sleep(rng.uniform(0, 1.2 * seconds))

            def wait_until_journal_exists(pipe, journal):
                while not journal.exists() and not pipe.poll(0.0002):
                    pass
                time.sleep(rng.expovariate(500))

            for iteration in range(trial_count // len(OPERATIONS)):
                wait = wait_random_duration if iteration % 2 else wait_until_journal_exists
                actual_digest, acknowledged, in_transaction, _ = _run_and_kill(
                    name, base_path, backup_path, wait
                )
                is_consistent = actual_digest == final_digest or (
                    actual_digest == initial_digest and not acknowledged
                )
                counts.update(
                    kills=1,
                    writing=in_transaction,
                    done=actual_digest == final_digest,
                    faults=not is_consistent,
                )
    return outcomes


def _generate_embedding(gallery, name):
    return np.random.default_rng([*name.encode()]).standard_normal((1, gallery.engine.dimensions))


def _run_writer(gallery, prefix, seconds):
    """Enroll and remove people for `seconds`, and return the names expected to remain."""
    names, deadline = [], time.monotonic() + seconds
    iteration = 0
    while not iteration or time.monotonic() < deadline:
        gallery.enroll_descriptors(
            [name := f"{prefix}-{iteration}"], _generate_embedding(gallery, name)
        )
        if iteration % 10 == 9:
            gallery.remove(name)
        else:
            names.append(name)
        iteration += 1
    return names


def _run_reader(gallery, _, seconds):
    """Search for enrolled people for `seconds`, and return the search count."""
    iteration, deadline = 0, time.monotonic() + seconds
    while not iteration or time.monotonic() < deadline:
        name = random.choice([p.name for p in gallery.people() if not p.name.endswith("9")])
        assert gallery.search(_generate_embedding(gallery, name))[0].name == name
        iteration += 1
    return iteration


def _run_with_own_connection(worker, path, *arguments):
    with Gallery(path) as gallery:
        return worker(gallery, *arguments)


def run_concurrent_workers(kind, seconds=60):
    """Run four writers and four readers; return the counts of writes, reads and lost writes."""
    with (
        TemporaryDirectory() as directory,
        Gallery(Path(directory, "faces.db"), datasets.get_engine_reference()) as shared_gallery,
    ):
        expected = _run_writer(shared_gallery, "first", 0)
        use_threads = kind == "threads"
        with (
            ThreadPoolExecutor(8)
            if use_threads
            else ProcessPoolExecutor(8, PROCESS_CONTEXT) as pool
        ):
            futures = [
                pool.submit(worker, shared_gallery, str(index), seconds)
                if use_threads
                else pool.submit(
                    _run_with_own_connection,
                    worker,
                    Path(directory, "faces.db"),
                    str(index),
                    seconds,
                )
                for index, worker in enumerate([_run_writer] * 4 + [_run_reader] * 4)
            ]
            expected += [name for future in futures[:4] for name in future.result()]
            reads = sum(future.result() for future in futures[4:])
        return (
            len(expected),
            reads,
            len({*expected} ^ {person.name for person in shared_gallery.people()}),
        )


if __name__ == "__main__":
    if "crowd" not in sys.argv:
        keys = "kills", "writing", "done", "faults"
        rows = [
            (name, *(counts[key] + 0 for key in keys)) for name, counts in run_kill_trials().items()
        ]
        print(
            format_table(["Operation", "Kills", "In a transaction", "Took effect", "Faults"], rows),
            "\n",
        )
    if "kills" not in sys.argv:
        rows = [(kind, *run_concurrent_workers(kind)) for kind in ("threads", "processes")]
        print(
            format_table(["4 writers and 4 readers", "People enrolled", "Searches", "Lost"], rows)
        )
