"""Search of analyzed faces, candidates, channel order and the consumption of iterators."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facespan import ConflictError, DataError, FaceAnalyzer, Gallery, UsageError, verify
from tests.storage.contents import generate_embeddings, generate_names


@pytest.fixture(scope="module")
def group(input_cases_directory):
    return np.asarray(Image.open(input_cases_directory / "group.jpg"))


@pytest.fixture(scope="module")
def portrait(sface_gallery, group):
    """One enrolled person, cropped from the group photo."""
    x, y, width, height = next(row.box for row in sface_gallery.identify(group) if row.name)
    return group[max(y - 40, 0) : y + height + 40, max(x - 25, 0) : x + width + 25].copy()


def list_decisions(rows):
    return [(row.name, row.box, row.threshold, row.quality, row.page) for row in rows]


def test_search_of_analyzed_faces_equals_identify(sface_gallery, group, portrait, tmp_path):
    pages = tmp_path / "pages.tif"
    Image.fromarray(group).save(pages, save_all=True, append_images=[Image.fromarray(portrait)])
    images = [group, portrait, pages]
    results = FaceAnalyzer(sface_gallery.engine).analyze_images(images)
    actual = sface_gallery.search([face for faces in results for face in faces])
    expected = sface_gallery.identify(images)
    assert list_decisions(actual) == list_decisions(expected)
    assert [row.score for row in actual] == pytest.approx([row.score for row in expected], abs=1e-5)
    assert [row.index for row in actual] == list(range(len(actual)))
    assert [row.face_number for row in expected] == [1, 2, 3, 4, 1, 1, 2, 3, 4, 5]


def test_only_faces_of_one_image_compete(sface_reference, group):
    with Gallery(":memory:", sface_reference) as gallery:
        analyzer = FaceAnalyzer(gallery.engine)
        first, second = analyzer.analyze_image(group)[:2]
        [other] = analyzer.analyze_image(group, boxes=[second])
        # A reference that resembles both faces, and the first one more.
        gallery.enroll_descriptors(["Ada"], 1.5 * first.embedding + 0.8 * second.embedding)
        rows = gallery.search([first, other, second], stranger_rate=0.5)
    assert [row.name for row in rows] == ["Ada", "Ada", None]


def test_faces_of_another_engine_and_mixed_lists_are_refused(sface_gallery, group):
    with pytest.raises(ConflictError, match="another engine"):
        sface_gallery.search(FaceAnalyzer("classic", cropped=True).analyze_image(group))
    with pytest.raises(DataError, match="analyze_image"):
        sface_gallery.search(FaceAnalyzer(sface_gallery.engine).detect_faces(group))


def test_candidates_are_the_best_scores_and_change_no_decision(engine_file):
    embeddings, probes = generate_embeddings(300), generate_embeddings(5, seed=1)
    with Gallery(":memory:", engine_file) as gallery:
        assert gallery.search(probes, top_k=3)[0].candidates == ()
        gallery.enroll_descriptors(generate_names(300), embeddings)
        rows, plain_rows = gallery.search(probes, top_k=40), gallery.search(probes)
        scores = gallery.face_space()[0].compute_scores([*probes[:, None]], [*embeddings[:, None]])
        assert len(gallery.search(probes, top_k=1000)[0].candidates) == 300
        for top_k in (0, -1, 1001, 2.5):
            with pytest.raises(UsageError, match="top_k"):
                gallery.search(probes, top_k=top_k)
    assert list_decisions(rows) == list_decisions(plain_rows)
    for row, expected in zip(rows, np.sort(scores)[:, ::-1], strict=True):
        assert (row.candidates[0].name, row.candidates[0].score) == (row.nearest, row.score)
        assert [each.score for each in row.candidates] == pytest.approx(expected[:40], abs=1e-4)
        assert all(each.name == f"p{each.person_id - 1}" for each in row.candidates)


def test_every_method_accepts_bgr_arrays(engine_file, portrait):
    bgr, order = portrait[..., ::-1].copy(), {"channel_order": "bgr"}
    with Gallery(":memory:", engine_file) as gallery:
        gallery.enroll("Ada", bgr, **order)
        rows = [
            *gallery.identify(portrait),
            *gallery.identify(np.stack([bgr, bgr]), **order),
            *gallery.stream(iter([bgr]), **order),
            gallery.identify_set([bgr], **order),
            gallery.verify(bgr, Image.fromarray(portrait), **order),
            verify(bgr, Image.fromarray(portrait), engine_file, **order),
        ]
    assert [row.score for row in rows] == pytest.approx([1] * 7, abs=1e-4)


def test_stream_consumes_an_endless_iterator_with_a_reused_buffer(sface_gallery, portrait):
    consumed = []

    def generate_frames():
        buffer = portrait.copy()
        for index in count():
            buffer[:] = 0 if index % 3 else portrait
            consumed.append(index)
            yield buffer

    with closing(sface_gallery.stream(generate_frames())) as stream:
        rows = [next(stream)]
        assert consumed == [0]
        rows += islice(stream, 29)
    assert len(consumed) <= 38
    assert [(row.index, row.status) for row in rows] == [
        (index, "no-face" if index % 3 else "match") for index in range(30)
    ]


def test_stream_without_prefetch_requests_one_input_per_result(sface_gallery):
    frames = iter([np.zeros((8, 8, 3), np.uint8)] * 20)
    stream = sface_gallery.stream(frames, prefetch=False)
    assert [frames.__length_hint__() for _ in stream] == list(range(19, -1, -1))


def test_stream_reads_a_cursor_and_raises_after_the_earlier_results(sface_gallery):
    with closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.execute("VALUES " + "('missing.jpg'), " * 12 + "(5)")
        stream = sface_gallery.stream(path for (path,) in cursor)
        assert [row.status for row in islice(stream, 12)] == ["error"] * 12
        with pytest.raises(UsageError, match="not int"):
            next(stream)


def test_memory_gallery_and_unusual_arguments(
    engine_file, input_cases_directory, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    paths = np.array([str(input_cases_directory / "clean.jpg")])
    with Gallery(":memory:", engine_file) as gallery, Gallery(":memory:", engine_file) as other:
        assert gallery.enroll("Ada", paths)
        assert (gallery.export("backup.zip"), other.people()) == (1, [])
        with pytest.raises(UsageError, match="string, not int"):
            gallery.enroll(1234, paths)
        gallery.remove("Ada")
    assert [*Path().iterdir()] == [Path("backup.zip")]


def test_analyzed_faces_are_enrolled_with_their_quality(engine_file, input_cases_directory):
    with Gallery(":memory:", engine_file) as gallery:
        [face] = FaceAnalyzer(gallery.engine).analyze_image(input_cases_directory / "clean.jpg")
        gallery.enroll_descriptors(["Ada"], iter([replace(face, quality=0.25)]))
        gallery.enroll_descriptors(["Bob"], -face.embedding)
        qualities = [gallery.samples(name)[0].quality for name in ("Ada", "Bob")]
        assert qualities == [0.25, None]
        with pytest.raises(DataError, match="flatten"):
            gallery.search([[], [face]])
