"""Videos modeled on public bug reports, and other variants of each fault."""

import csv
import subprocess
import sys
from itertools import groupby

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from facespan.media.sources.source import Source, detect_media_kind
from facespan.media.video.color import ColorConversion
from facespan.media.video.reader import read_video
from facespan.media.video.writer import transcode_video
from facespan.server.previews import write_preview

TIMES_BY_FILE = {
    "animated.gif": (0.5, 2.0),
    "annex_b.h264": (0, 1.2),
    "aspect_ratio_change.ts": (0, 2.4),
    "aspect_ratio_change_720.ts": (0, 2.4),
    "camcorder.dv": (0, 0.2),
    "camera.mjpeg": (0, 0.8),
    "hdr_pq.mov": (0, 1.0),
    "interlaced_pan.mts": (0, 1.2),
    "orientation_change.ts": (0, 2.4),
    "thumbnail_stream_first.wmv": (0, 1.2),
    "ycgco.mp4": (0, 2.4),
}


def create_pattern_input(size="176x144", seconds=0.4):
    return "-f", "lavfi", "-i", f"testsrc2=s={size}:r=25:d={seconds}"


def decode_pixels(video):
    return [frame.pixels for frame in read_video(video, decode_all_frames=True)]


@pytest.fixture(scope="module")
def cases_directory(data_directory):
    return data_directory / "inputs" / "regressions" / "cases"


@pytest.fixture(scope="module")
def rows_by_file(sface_gallery, cases_directory):
    return {name: sface_gallery.identify(cases_directory / name) for name in TIMES_BY_FILE}


@pytest.fixture
def portrait_path(known_people_directory):
    return next(path for path in known_people_directory.rglob("*.jpg") if "person07" in str(path))


@pytest.mark.parametrize("name", TIMES_BY_FILE)
def test_regression_video_has_expected_names_and_times(rows_by_file, cases_directory, name):
    with (cases_directory.parent / "expected.tsv").open() as file:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(file, delimiter="\t")}
    rows = rows_by_file[name]
    assert [row.name for row in rows] == expected[name].split("+")
    assert (rows[0].start, rows[-1].end) == pytest.approx(TIMES_BY_FILE[name], abs=0.05)


def test_boxes_follow_aspect_ratio_change(rows_by_file):
    for name in ("aspect_ratio_change.ts", "aspect_ratio_change_720.ts"):
        assert rows_by_file[name][1].box == pytest.approx((336, 145, 240, 313), abs=12)


def test_annotated_copy_keeps_proportions_after_orientation_change(
    known_gallery, cases_directory, tmp_path
):
    known_gallery.identify(cases_directory / "orientation_change.ts", annotate=tmp_path)
    [copy_path] = tmp_path.glob("*.mp4")
    pixels = decode_pixels(copy_path)[-5]
    [row] = known_gallery.identify(pixels)
    assert row.name == "person15"
    assert row.box.width / row.box.height == pytest.approx(0.79, abs=0.06)
    assert pixels[:, :130].max() < 20


def test_annotated_copy_of_hdr_video_is_tone_mapped(
    known_gallery, cases_directory, portrait_path, tmp_path
):
    known_gallery.identify(cases_directory / "hdr_pq.mov", annotate=tmp_path)
    [copy_path] = tmp_path.glob("*.mp4")
    luma = cv2.cvtColor(decode_pixels(copy_path)[0], cv2.COLOR_RGB2GRAY)
    assert luma.std() > 0.75 * cv2.imread(str(portrait_path), cv2.IMREAD_GRAYSCALE).std()


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_tone_mapping_restores_sdr_colors(ffmpeg, portrait_path, transfer):
    to_hdr = (
        "format=gbrp,zscale=tin=bt709:pin=bt709:min=gbr:rin=full:"
        f"t={transfer}:p=bt2020:m=bt2020nc:r=limited:npl=203,format=yuv420p10le"
    )
    tags = "-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"
    [pixels] = decode_pixels(ffmpeg("a.mkv", "-i", portrait_path, "-vf", to_hdr, *tags))
    assert cv2.absdiff(pixels, np.asarray(Image.open(portrait_path))).mean() < 15


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.hevc", ("-x265-params", "log-level=none")),
        ("a.m2v", ()),
        ("a.m4v", ("-f", "m4v")),
        ("a.h263", ()),
        ("a.mjpeg", ()),
        ("a.mpjpeg", ("-f", "mpjpeg")),
        ("a.ivf", ()),
        ("a.nut", ()),
        ("a.rm", ()),
        ("a.y4m", ()),
        ("a.gif", ()),
        ("a.webp", ()),
        ("a.apng", ()),
    ],
)
def test_format_is_detected_from_content_and_read_completely(ffmpeg, name, options):
    content = ffmpeg(name, *create_pattern_input(), *options).read_bytes()
    assert detect_media_kind(content) == "video"
    frames = list(read_video(content, decode_all_frames=True))
    assert len(frames) == 10
    assert frames[-1].end_time == pytest.approx(0.4, abs=0.09)
    assert frames[-1].pixels.shape[0] == 144


def test_still_images_and_other_files_are_not_videos(ffmpeg, portrait_path, tmp_path):
    image = Image.open(portrait_path)
    image.save(tmp_path / "a.mpo", save_all=True, append_images=[image] * 4)
    image.resize((64, 48)).save(tmp_path / "preview.jpg")
    with_preview = portrait_path.read_bytes() + (tmp_path / "preview.jpg").read_bytes()
    stills = [ffmpeg(name, "-i", portrait_path) for name in ("a.gif", "a.webp", "a.png")]
    assert {detect_media_kind(c) for c in (tmp_path / "a.mpo", with_preview, *stills)} == {"image"}
    sounds = [ffmpeg(name, "-f", "lavfi", "-i", "sine=d=0.2") for name in ("a.m4a", "a.wav")]
    others = b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n\0", np.random.default_rng(0).bytes(50_000)
    assert {detect_media_kind(content) for content in (*sounds, *others)} == {None}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.asf"])
@pytest.mark.parametrize("thumbnail", [("64x48", 0.04), ("640x480", 0.04), ("64x48", 1)])
def test_main_stream_is_preferred_to_thumbnail(ffmpeg, name, thumbnail):
    inputs = *create_pattern_input(*thumbnail), *create_pattern_input(seconds=1)
    video = ffmpeg(name, *inputs, "-map", 0, "-map", 1, "-c:v:0", "mjpeg", "-c:v:1", "mpeg4")
    assert next(read_video(video)).pixels.shape == (144, 176, 3)


def test_interlaced_pan_scores_like_progressive_video(rows_by_file):
    assert rows_by_file["interlaced_pan.mts"][0].score > 0.8


@pytest.mark.parametrize("scan", ["tff", "bff"])
@pytest.mark.parametrize("codec", ["libx264", "mpeg2video", "ffv1"])
def test_deinterlacing_removes_combing_and_keeps_static_detail(ffmpeg, codec, scan):
    scene = (
        "color=s=160x96:r=50:d=0.4,geq=cb=128:cr=128:"
        "lum='if(lt(Y,48),40+160*between(X-6*N,0,24),40+160*mod(floor(Y/7),2))',"
        f"interlace=scan={scan}:lowpass=0"
    )
    options = (
        "-c:v",
        codec,
        "-flags",
        "+ildct+ilme",
        "-q:v",
        2,
        "-crf",
        4,
        "-top",
        int(scan == "tff"),
    )
    frames = decode_pixels(ffmpeg("a.mkv", "-f", "lavfi", "-i", scene, *options))
    assert len(frames) == 10
    for pixels in frames:
        assert np.abs(np.diff(pixels[4:40].astype(int), axis=0)).mean() < 3
    for pixels in frames[1:-1]:  # motion detection needs both adjacent frames
        assert np.abs(pixels[56:90].astype(int) - 121).min() > 60


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_format_changes_apply_from_first_frame_of_each_segment(ffmpeg, tmp_path, codec):
    formats = ("96x72", "4/3"), ("96x72", "16/9"), ("64x128", "1/2"), ("96x72", "4/3")
    segments = [
        ffmpeg(f"{i}.ts", *create_pattern_input(size), "-vf", f"setdar={ratio}", "-c:v", codec)
        for i, (size, ratio) in enumerate(formats)
    ]
    (video := tmp_path / "all.ts").write_bytes(b"".join(path.read_bytes() for path in segments))
    widths = [pixels.shape[1] for pixels in decode_pixels(video)]
    assert widths[:19] == [96] * 10 + [128] * 9
    assert [width for width, _ in groupby(widths)] == [96, 128, 64, 96]
    transcode_video(video, tmp_path / "copy.mp4")
    letterboxed = decode_pixels(tmp_path / "copy.mp4")[15]
    assert letterboxed[:6].mean() < 10 < letterboxed[12:60].mean()
    preview = write_preview(Source(video), tmp_path / "preview.mp4", lambda fraction: None)
    assert (preview.width, preview.height) == (128, 128)
    padded = decode_pixels(tmp_path / "preview.mp4")[0]
    assert cv2.absdiff(padded[:72, :96], decode_pixels(video)[0]).mean() < 8


def test_container_aspect_ratio_overrides_codec(ffmpeg):
    video = ffmpeg("a.mp4", *create_pattern_input("96x64"))
    for name in ("b.mp4", "b.mkv"):
        wide = ffmpeg(name, "-i", video, "-c", "copy", "-aspect", 3)
        assert {pixels.shape for pixels in decode_pixels(wide)} == {(64, 192, 3)}


def test_every_color_tag_is_converted():
    for tag in ("colorspace", "color_trc", "color_primaries"):
        for value in range(23):
            frame = av.VideoFrame.solid(16, 16, "gray")
            setattr(frame, tag, value)
            pixels = ColorConversion.extract_from_frame(frame).convert_to_rgb(frame, (16, 16))
            assert np.ptp(pixels) < 4


def test_ycgco_planes_are_converted_with_their_own_matrix():
    planes = np.full((3, 16, 16), np.reshape([110, 118, 188], (3, 1, 1)), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = 8, 2
    pixels = ColorConversion.extract_from_frame(frame).convert_to_rgb(frame, (16, 16))
    assert pixels[0, 0].tolist() == [180, 100, 60]


def test_metadata_in_legacy_encoding_is_ignored(ffmpeg):
    content = ffmpeg("a.avi", *create_pattern_input(), "-metadata", "title=Cafe").read_bytes()
    assert len(decode_pixels(content.replace(b"Cafe", b"Caf\xe9"))) == 10


@pytest.mark.parametrize("error_type", [OSError, ValueError, MemoryError, AssertionError])
@pytest.mark.parametrize("function", ["extract_from_frame", "convert_to_rgb"])
def test_decoder_exception_fails_only_its_own_file(
    known_gallery, cases_directory, portrait_path, tmp_path, monkeypatch, function, error_type
):
    def raise_error(*arguments):
        raise error_type

    monkeypatch.setattr(ColorConversion, function, raise_error)
    inputs = [cases_directory / "camera.mjpeg", portrait_path]
    rows = known_gallery.identify(inputs, annotate=tmp_path)
    assert [row.status for row in rows] == ["error", "match"]


def test_command_answers_every_file_after_a_damaged_video(
    run_cli, enrolled_gallery_path, cases_directory, input_cases_directory
):
    inputs = input_cases_directory / "truncated.mp4", cases_directory / "ycgco.mp4"
    result = run_cli("identify", *inputs, "--gallery", enrolled_gallery_path, "--format", "jsonl")
    assert [row["status"] for row in result.rows] == ["error", "match"]


def test_scanning_photos_and_sidecars_does_not_import_pyav(
    enrolled_gallery_path, portrait_path, tmp_path
):
    for name in ("a.jpg", "a.gif", "a.webp", "a.png"):
        Image.open(portrait_path).save(tmp_path / name)
    (tmp_path / "a.xmp").write_text("<x:xmpmeta/>")
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1" + bytes(6_000))
    script = (
        "import pathlib, sys; from facespan.media.sources.source import detect_media_kind\n"
        "kinds = [detect_media_kind(path) for path in pathlib.Path(sys.argv[1]).iterdir()]\n"
        "print(kinds.count('image'), 'av' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == ["4", "False"]
