import shutil
import subprocess
import sys

import pytest


def test_enroll_and_identify_make_no_network_calls(
    tmp_path, engine_file, known_people_directory, input_cases_directory
):
    """Run in an empty network namespace and trace every connection attempt."""
    unshare_command = "unshare", "--net", "--map-root-user"
    if not shutil.which("strace") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("strace is not installed, or network namespaces are not allowed")
    script = """
import sys, facespan
with facespan.Gallery("faces.db", sys.argv[1]) as gallery:
    gallery.enroll_folder(sys.argv[2])
    print([row.name for row in gallery.identify(sys.argv[3:], annotate="out")])
"""
    strace_command = (
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=execve,connect,sendto,sendmsg",
        "-o",
        "trace",
    )
    inputs = (
        engine_file,
        known_people_directory,
        input_cases_directory / "photo.heic",
        input_cases_directory / "plain.mp4",
    )
    output = subprocess.check_output(
        [*unshare_command, *strace_command, sys.executable, "-c", script, *inputs], cwd=tmp_path
    )
    assert output == b"['person13', 'person03']\n"
    system_calls = (tmp_path / "trace").read_text()
    assert "execve(" in system_calls
    assert "AF_INET" not in system_calls
