"""Detection and similarity of an isolated small face.

Run `python -m benchmarks.accuracy.face_sizes`.
"""

import cv2
import numpy as np

from benchmarks import camera_photos, datasets
from benchmarks.accuracy.orientation import list_lfw_pairs
from benchmarks.tables import format_table
from facespan import Box, FaceAnalyzer
from facespan.media.image.decoding import encode_jpeg, read_image

_LFW_SIDE, _LFW_FACE_WIDTH = 250, 96


def benchmark_face_sizes(widths=(32, 48, 64, 80), person_count=20):
    """Paste one LFW photo at full detail into each 12-megapixel photo without faces."""
    scenes = [s for s in camera_photos.list_scenes(2) if s.parent.name == "no-faces"]
    backgrounds = camera_photos.generate_photos(scenes[:person_count], ".jpg")[0]
    default = FaceAnalyzer(datasets.get_engine_reference())
    analyzers = default, FaceAnalyzer(default.engine, min_face_size=20)
    similarities = {width: ([], []) for width in widths}
    pairs = zip(list_lfw_pairs(person_count).values(), backgrounds, strict=True)
    for index, ((path, _), background) in enumerate(pairs):
        portrait, scene = read_image(path)(background)
        center = Box(77, 65, 96, 120)
        original = max(default.analyze_image(portrait), key=lambda face: face.box.overlap(center))
        x, y = 200 + 311 * index % 2000, 200 + 517 * index % 2000
        for width in widths:
            side = round(_LFW_SIDE * width / _LFW_FACE_WIDTH)
            photo = scene.copy()
            photo[y : y + side, x : x + side] = cv2.resize(
                portrait, (side, side), interpolation=cv2.INTER_AREA
            )
            content = encode_jpeg(photo)
            expected = Box(x + (side - width) // 2, y + (side - width) // 2, width, width)
            for analyzer, values in zip(analyzers, similarities[width], strict=True):
                values += [
                    face.embedding @ original.embedding
                    for face in analyzer.analyze_image(content)
                    if face.box.overlap(expected) > camera_photos.MIN_IOU
                ][:1]
    rows = [
        [width, *(f"{len(values)} of {person_count}" for values in pair), f"{np.mean(pair[0]):.2f}"]
        for width, pair in similarities.items()
    ]
    return ["Face width, px", "Found", "With `min_face_size=20`", "Cosine with the original"], rows


if __name__ == "__main__":
    print(format_table(*benchmark_face_sizes()))
