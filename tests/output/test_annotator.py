import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from facespan.media.video.reader import read_video
from facespan.output.palette import PALETTE
from facespan.output.text import can_render_text


def has_box(pixels, box):
    x, y, _, height = box
    return has_palette_color(pixels[y + height // 2, x - 8 : x + 8])


def has_palette_color(scanline):
    saturated_colors = np.array([color for color in PALETTE if np.ptp(color) > 100])
    return np.abs(scanline[:, None] - saturated_colors).max(axis=2).min() < 50


def test_annotated_image_is_upright_with_box_and_without_exif(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    [row] = run_cli(
        "identify", input_cases_directory / "exif6.jpg", "--annotate", "out", "--format", "jsonl"
    ).rows
    copy = Image.open("out/exif6-annotated.jpg")
    assert not copy.getexif()
    assert has_box(np.asarray(copy), row["box"])


def test_annotated_video_contains_box(run_cli, enrolled_gallery_path, input_cases_directory):
    [row] = run_cli(
        "identify",
        input_cases_directory / "rotated90.mp4",
        "--annotate",
        "out",
        "--format",
        "jsonl",
    ).rows
    frames = read_video(Path("out/rotated90-annotated.mp4"))
    assert has_box(next(f for f in frames if f.end_time > row["time"]).pixels, row["box"])


def test_annotate_overwrites_no_input_or_other_copy(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    inputs = {"a.jpg": "clean.jpg", "a.bmp": "photo.bmp", "a-annotated.jpg": "stranger.jpg"}
    for name, case in inputs.items():
        shutil.copy(input_cases_directory / case, name)
    assert (
        run_cli("identify", *inputs, input_cases_directory / "text.jpg", "--annotate", ".").code
        == 1
    )
    assert all(
        Path(name).read_bytes() == (input_cases_directory / c).read_bytes()
        for name, c in inputs.items()
    )
    assert len(list(Path().glob("a*"))) == 6


def test_unrenderable_name_is_listed_in_legend_file(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    name = "\U00010450\U00010451"  # Shavian
    assert can_render_text("plain")
    assert not can_render_text(name)
    run_cli("rename", "person03", name)
    run_cli("identify", input_cases_directory / "clean.jpg", "--annotate", "out")
    assert Path("out/clean-annotated.jpg.txt").read_text("utf-8") == f"#1 {name}\n"


def test_annotate_reports_uncreatable_output_directory(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    result = run_cli("identify", input_cases_directory / "clean.jpg", "--annotate", "faces.db/out")
    assert (result.code, "cannot write" in result.err) == (2, True)


def test_repeated_annotate_replaces_only_own_copies_and_skips_them_as_inputs(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    def run_annotate(*inputs):
        rows = run_cli("identify", *inputs, "--annotate", "a", "--format", "jsonl").rows
        return len(rows), sorted(path.name for path in Path("a").glob("*annotated*"))

    for directory, case in {"a": "clean.jpg", "b": "stranger.jpg"}.items():
        Path(directory).mkdir()
        shutil.copy(input_cases_directory / case, f"{directory}/1.jpg")
    shutil.copy(input_cases_directory / "plain.mp4", "a/1.mp4")
    assert run_annotate("a") == run_annotate("a") == (2, ["1-annotated.jpg", "1-annotated.mp4"])
    before = Path("a/1-annotated.jpg").read_bytes()
    assert run_annotate("b") == (1, ["1-annotated-2.jpg", "1-annotated.jpg", "1-annotated.mp4"])
    assert Path("a/1-annotated.jpg").read_bytes() == before


def test_box_persists_through_sudden_head_roll(run_cli, enrolled_gallery_path, datasets_directory):
    run_cli(
        "enroll", "signer", video_path := datasets_directory / "clips" / "signer-c" / "learn.mkv"
    )
    [row] = run_cli("identify", video_path, "--annotate", "out", "--format", "jsonl").rows
    x, y, width, height = row["box"]
    for frame in read_video(Path("out/learn-annotated.mp4")):
        scanline = frame.pixels[y + height // 2, x - width : x + 2 * width].astype(int)
        assert has_palette_color(scanline), frame.time
