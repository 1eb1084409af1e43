"""A read error must not keep decoded pixels in memory."""

import gc
import tracemalloc

from facespan import Gallery


def test_truncated_photos_are_freed_without_garbage_collection(
    enrolled_gallery_path, input_cases_directory
):
    content = (input_cases_directory / "clean.jpg").read_bytes()
    inputs = [content[: len(content) // 2]]
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.identify(inputs)
        gc.disable()
        tracemalloc.start()
        try:
            statuses = {row.status for _ in range(10) for row in gallery.identify(inputs)}
            retained_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert statuses == {"error"}
    assert retained_bytes < 384 * 288 * 3  # one decoded image
