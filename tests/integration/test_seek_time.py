"""A track's `time` selects its best frame in a real player."""

from base64 import b64encode
from fractions import Fraction

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.scenes import encode_video
from facespan.media.video.reader import read_video
from facespan.templates import FaceObservation
from tests.browser import open_checked_page

READ_GRAY_LEVELS = """async ([source, times]) => {
  const video = Object.assign(document.createElement("video"), { src: source });
  await new Promise((resolve, reject) => Object.assign(video, { onloadeddata: resolve, onerror: reject }));
  const [context, levels] = [new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true}), []];
  for (const time of times) {
    // Under load, `seeked` can fire before the new frame is presented.
    const presented = new Promise((resolve) => {
      const checkFrame = (_, { mediaTime }) =>
        Math.abs(mediaTime - time) < 0.01 ? resolve() : video.requestVideoFrameCallback(checkFrame);
      video.requestVideoFrameCallback(checkFrame);
      setTimeout(resolve, 1000); // a seek to the wrong frame then fails the assertion
    });
    await new Promise((resolve) => Object.assign(video, { onseeked: resolve, currentTime: time }));
    await presented;
    context.drawImage(video, 0, 0);
    levels.push(context.getImageData(0, 0, 1, 1).data[1]);
  }
  return levels;
}"""  # noqa: E501


def test_browser_shows_observed_frame_at_seek_time(tmp_path, find_program):
    images = [np.full((32, 32, 3), 20 * index, np.uint8) for index in range(12)]
    path = encode_video(tmp_path / "ramp.mp4", images, (32, 32), Fraction(30000, 1001))
    frames = read_video(path, decode_all_frames=True)
    times = [FaceObservation(None, None, None, frame.time).seek_time for frame in frames]
    source = f"data:video/mp4;base64,{b64encode(path.read_bytes()).decode()}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        with open_checked_page(browser) as page:
            levels = page.evaluate(READ_GRAY_LEVELS, [source, times])
    assert [round(level / 20) for level in levels] == list(range(12))
