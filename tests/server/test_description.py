import subprocess
import sys

# These reject combinations of parameters or the content of a file with status 422, which the
# description cannot express.
REJECTING_OPERATIONS = (
    "clear|identify|verify|find_like|label|set_labels|label_cluster"
    "|redaction_preview|replace_masks|follow_box"
)
CONFIG = f"""
[[operations]]
include-operation-id-regex = "^({REJECTING_OPERATIONS})$"
checks.positive_data_acceptance.expected-statuses = ["2xx", "404", "409", "422"]
"""


def test_schemathesis_finds_no_server_error_or_schema_mismatch(
    api, input_cases_directory, tmp_path
):
    api.run_job(input_cases_directory / "stranger.jpg", review=True)
    api.post("/v1/clusters")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"]
    options = "--checks all --phases coverage,fuzzing --max-examples 2 --seed 1 --no-color"
    token = "--header", f"Authorization: Bearer {api.token}"
    process = subprocess.run(
        [*command, "run", f"{api.url}/openapi.json", *options.split(), *token],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
