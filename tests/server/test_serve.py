import logging
import os
import re
import signal
import socket
import subprocess
import sys

import httpx

from benchmarks.speed import service


def test_serve_prints_token_sanitizes_log_and_removes_temporary_files(
    tmp_path, engine_file, input_cases_directory
):
    (temporary_directory := tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "facespan", "serve", "--port", "0", "--engine", engine_file],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            lines = server.stdout.readline() + server.stdout.readline()
            url, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\S{32})", lines).groups()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                assert client.get("/v1/people").json() == []
                assert client.get(f"/%1b[2J%0a?token={token}").status_code == 404
                file = "\x9b2J.jpg", (input_cases_directory / "clean.jpg").read_bytes()
                assert client.post("/v1/jobs?review=true", files={"file": file}).status_code == 202
        finally:
            server.send_signal(signal.SIGINT)
        log = server.stderr.read()
    assert server.returncode == 0
    assert "start_job 202" in log
    assert token not in log
    assert "2J" not in log
    assert not list(temporary_directory.iterdir())


def test_log_escapes_control_characters(run_cli, monkeypatch, caplog):
    caplog.set_level(logging.NOTSET, "facespan")  # restores the level that the command sets
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: logging.error("a\x1b[2J\nERROR b"))
    log = run_cli("serve", "--port", 0, "--engine", "classic").err
    assert log.endswith(" ERROR a\\x1b[2J\\nERROR b\n")


def test_serve_reports_port_in_use_without_creating_gallery(run_cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("serve", "--port", listener.getsockname()[1])
    assert (result.code, "in use" in result.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_serve_reports_install_command_for_missing_extra(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[server]"' in run_cli("serve").err


def test_service_benchmark_reports_no_incorrect_responses(data_directory):
    report = service.run_benchmark(image_count=16, request_count=50, interval_count=1)
    assert "The service and its 8 clients" in report
    assert "| 50 | 0 |" in report
