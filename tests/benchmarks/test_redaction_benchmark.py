from benchmarks.accuracy import redaction
from facespan import FaceAnalyzer
from facespan.redaction.finding import MaskFinder


def test_sample_of_wider_is_covered_with_small_area(data_directory, engine):
    boxes = dict(list(redaction.load_wider_boxes().items())[1::16])
    finder = MaskFinder(FaceAnalyzer(engine))
    covered_counts, face_counts, areas = redaction.measure_coverage(
        boxes, lambda path: redaction.compute_image_mask(finder, path)
    ).T
    assert covered_counts.sum() >= 0.9 * face_counts.sum() > 0
    assert areas.mean() < 0.25
