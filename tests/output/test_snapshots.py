import cv2
import pytest

from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video


@pytest.mark.parametrize("is_filtered", [False, True])
def test_snapshot_is_frame_at_track_time(
    known_gallery, input_cases_directory, tmp_path, is_filtered
):
    video_path = input_cases_directory / "hard_cut.mp4"
    person = known_gallery.identify(video_path)[1].name if is_filtered else None
    inputs = [video_path, input_cases_directory / "group.jpg"]
    rows = known_gallery.identify(inputs, snapshots=tmp_path / "best", person=person)
    tracks = [row for row in rows if row.track]
    paths = sorted((tmp_path / "best").iterdir())
    assert len(paths) == len(tracks) == (1 if is_filtered else 2)
    frames = list(read_video(video_path, decode_all_frames=True))
    for row, path in zip(tracks, paths, strict=True):
        assert path.match(f"hard_cut-????????-track-{row.track}.jpg")
        [frame] = [frame for frame in frames if frame.time < row.time < frame.end_time]
        assert cv2.PSNR(read_image(path), frame.pixels) > 38
