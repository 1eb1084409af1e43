import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from facespan import EngineError, FaceAnalyzer, Gallery, UsageError
from facespan.extraction import worker_pool
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.worker_pool import WorkerPool


def is_running(pid):
    status_path = Path(f"/proc/{pid}/status")
    try:
        return "zombie" not in status_path.read_text()
    except OSError:
        return False


@pytest.fixture
def local_sources(monkeypatch):
    """The file names that `extract_batch` receives in this process."""
    names, extract_batch = [], TemplateExtractor.extract_batch

    def record_sources(extractor, sources, *arguments):
        names.extend(Path(source.file).name for source in sources)
        return extract_batch(extractor, sources, *arguments)

    monkeypatch.setattr(TemplateExtractor, "extract_batch", record_sources)
    return names


def test_processes_give_same_rows_as_threads(
    enrolled_gallery_path, known_people_directory, input_cases_directory, monkeypatch, local_sources
):
    photos = sorted(known_people_directory.rglob("*.*"))
    files = [*photos, input_cases_directory / "missing.jpg"]
    with Gallery(enrolled_gallery_path) as gallery:
        expected = gallery.identify(files)
        local_sources.clear()
        monkeypatch.setenv("FACESPAN_WORKERS", "processes")
        assert gallery.identify(files) == expected
    assert local_sources == ["missing.jpg"]  # only failures are repeated locally


def test_processes_index_same_faces_and_crops_as_threads(
    tmp_path, engine_file, known_people_directory, monkeypatch
):
    results = []
    for mode in ("threads", "processes"):
        monkeypatch.setenv("FACESPAN_WORKERS", mode)
        with Gallery(tmp_path / f"{mode}.db", engine_file) as gallery:
            assert gallery.index_files(known_people_directory).added == 5
            gallery.label_face(1, "Ada")
            results.append((gallery.find_faces(), gallery.kept.crop(1)))
    assert results[0] == results[1]


def test_video_stays_in_calling_process(
    enrolled_gallery_path, input_cases_directory, monkeypatch, local_sources
):
    monkeypatch.setenv("FACESPAN_WORKERS", "processes")
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.identify(input_cases_directory / "hard_cut.mp4")
    assert local_sources == ["hard_cut.mp4"]


def test_identify_falls_back_to_threads_if_workers_cannot_start(
    enrolled_gallery_path, known_people_directory, tmp_path, monkeypatch
):
    with Gallery(enrolled_gallery_path) as gallery:
        expected = gallery.identify(known_people_directory)
        monkeypatch.setenv("FACESPAN_WORKERS", "processes")
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        assert gallery.identify(known_people_directory) == expected


def test_pool_reuses_worker_and_stops_it_on_deletion():
    pool = WorkerPool()
    pid = pool.run_task(os.getpid)
    assert pool.run_task(partial(os.write, 1, b"library output")) == 14
    assert pool.run_task(os.getpid) == pid != os.getpid()
    del pool
    assert not is_running(pid)


def test_pool_returns_none_after_worker_is_killed():
    pool = WorkerPool()
    os.kill(pool.run_task(os.getpid), signal.SIGKILL)
    assert [pool.run_task(os.getpid), pool.run_task(os.getpid)] == [None, None]


def test_pool_starts_no_worker_beyond_memory_limit(monkeypatch):
    monkeypatch.setattr(worker_pool, "read_memory_limit", lambda: 512 << 20)
    assert WorkerPool().run_task(os.getpid) is None


def test_worker_ignores_main_module_and_working_directory_and_exits_with_killed_parent(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "pickle.py").write_text("raise SystemExit(1)")
    (script := tmp_path / "unguarded.py").write_text(
        "import os\n"
        "from facespan.extraction.worker_pool import WorkerPool\n"
        "pool = WorkerPool()\n"
        "print(pool.run_task(os.getpid), flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    pid = int(subprocess.run([sys.executable, script], cwd=photos, capture_output=True).stdout)
    deadline = time.monotonic() + 30
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(pid)


def test_exit_of_forked_child_leaves_worker_usable():
    script = (
        "import os, sys\n"
        "from facespan.extraction.worker_pool import WorkerPool\n"
        "pool = WorkerPool()\n"
        "pid = pool.run_task(os.getpid)\n"
        "if os.fork():\n"
        "    os.wait()\n"
        "    sys.exit(pool.run_task(os.getpid) != pid)\n"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("core_count", "task_counts", "expected"),
    [(2, [1000], [False]), (8, [47, 1, 0], [False, True, True]), (16, [48], [False])],
)
def test_pool_starts_only_for_enough_work_on_enough_cores(
    monkeypatch, core_count, task_counts, expected
):
    monkeypatch.setattr(worker_pool, "count_available_cores", lambda: core_count)
    pool = WorkerPool()
    assert [pool.add_tasks(range(count)) for count in task_counts] == expected


def test_pool_never_starts_frozen_application(monkeypatch):
    monkeypatch.setenv("FACESPAN_WORKERS", "processes")
    monkeypatch.setattr(sys, "executable", "/opt/viewer/viewer")
    assert not WorkerPool().add_tasks(range(1000))


def test_pool_rejects_unknown_mode(monkeypatch):
    monkeypatch.setenv("FACESPAN_WORKERS", "8")
    with pytest.raises(UsageError, match="threads or processes, got '8'"):
        WorkerPool().add_tasks([])


def test_unpickled_analyzer_keeps_settings_and_verifies_engine_identity(engine):
    analyzer = FaceAnalyzer(replace(engine, threshold=0.123), min_face_size=30)
    copy = pickle.loads(pickle.dumps(analyzer))
    assert (copy.min_face_size, copy.engine.threshold) == (30, 0.123)
    assert copy.engine.identity == engine.identity
    with pytest.raises(EngineError, match="other files or settings"):
        pickle.loads(pickle.dumps(replace(engine, identity="other")))
