"""Scripts that read the JSON lines of a live source, as the manual of 0.2.0 showed them."""

from datetime import UTC, datetime


def test_rows_have_the_fields_that_scripts_read(
    run_cli, video_server, enrolled_gallery_path, tmp_path
):
    start_time = datetime.now(UTC).replace(microsecond=0)
    url = f"{video_server}/plain.mp4"
    rows = run_cli("identify", url, "--format", "jsonl", "--snapshots", "best").rows
    assert [(row["name"], row["final"]) for row in rows] == [("person03", f) for f in (False, True)]
    assert rows[1]["end"] > rows[1]["start"]
    [timestamp] = {row["timestamp"] for row in rows}
    assert start_time <= datetime.fromisoformat(timestamp) < datetime.now(UTC)
    prefix = timestamp[:-6].replace("-", "").replace(":", "")
    assert [each.name for each in (tmp_path / "best").iterdir()] == [
        f"{prefix}-source-0-track-1.jpg"
    ]
