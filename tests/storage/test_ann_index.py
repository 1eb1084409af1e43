"""The ANN index, tested on small galleries by lowering MIN_INDEXED_PEOPLE."""

import sys
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from facespan import Gallery
from facespan.engines.settings import EngineSettings
from facespan.gallery import import_backup
from facespan.identification.matchers import AnnMatcher, ExactMatcher
from facespan.identification.resources import GalleryResources
from facespan.matching import ScoringModel
from facespan.matching.ann import search
from facespan.matching.ann.quantizer import BLOCK_SIZE
from facespan.matching.calibration import Calibration
from facespan.matching.serialization import serialize_scoring_model
from facespan.methods.linalg import normalize_rows
from facespan.storage import ann_index_store
from facespan.storage.connection import connect_database
from tests.storage.contents import (
    add_scoring_model,
    generate_embeddings,
    generate_mated_embeddings,
    generate_names,
    read_stored_bytes,
    read_tables,
)

PERSON_COUNT = 3000
EMBEDDINGS = generate_embeddings(PERSON_COUNT)


@pytest.fixture(autouse=True)
def _lower_index_threshold(monkeypatch):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", 2500)


@pytest.fixture
def indexed_gallery(gallery):
    gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
    return gallery


@pytest.fixture
def sqlite_gallery(tmp_path, engine_file):
    with Gallery(tmp_path / "faces.db", engine_file) as gallery:
        yield gallery


def open_resources(location):
    """Yield the components of a second connection, which can match templates of several faces."""
    resources = GalleryResources(location, EngineSettings(None, None, None, None), create=False)
    with closing(resources.store):
        yield resources


@pytest.fixture
def indexed_resources(indexed_gallery, location):
    yield from open_resources(location)


@pytest.fixture
def resources(sqlite_gallery, tmp_path):
    yield from open_resources(tmp_path / "faces.db")


def record_ann_searches():
    return mock.patch.object(
        AnnMatcher, "match_probes", autospec=True, side_effect=AnnMatcher.match_probes
    )


def assert_matches_exact_search(resources, probes, rate=0.01):
    """Assert that ANN and exact search give the same candidates, scores and decisions."""
    engine = resources.engine_resolver.resolve_engine()
    arguments = probes, rate, [0.9] * len(probes)
    with record_ann_searches() as searches:
        actual = [match[0] for match in resources.matcher_cache.match_probes(engine, *arguments)]
    assert searches.called
    scoring_model = resources.engine_resolver.load_scoring_model(engine)
    expected = ExactMatcher(resources.store, scoring_model).match_probes(*arguments)
    assert [(decision.nearest, decision.matched) for decision in actual] == [
        (decision.nearest, decision.matched) for decision in expected
    ]
    numbers = (
        [(decision.score, decision.threshold) for decision in each] for each in (actual, expected)
    )
    np.testing.assert_allclose(*numbers, atol=2e-6)
    return actual


def to_single_image_probes(array):
    return list(array[:, None])


def test_ann_search_matches_exact_search_after_writes_by_another_connection(
    indexed_gallery, indexed_resources, location
):
    probes = to_single_image_probes(
        np.vstack(
            [
                generate_mated_embeddings(EMBEDDINGS[::100], 0.7),
                generate_mated_embeddings(EMBEDDINGS[::100], 0.4),
                generate_embeddings(9, 1),
            ]
        )
    )
    assert (
        30
        < sum(
            decision.matched for decision in assert_matches_exact_search(indexed_resources, probes)
        )
        < 60
    )
    cohort_names = indexed_gallery.names(
        indexed_resources.store.ann_index.list_cohort_ids()[:2]
    ).values()
    with Gallery(location) as other:
        other.enroll_descriptors(
            generate_names(100, "new"), generate_embeddings(100, 1)
        )  # these start a new block
        other.enroll_descriptors(list(cohort_names), generate_embeddings(2, 2))
        other.remove("p0")
        other.rename("p100", "p200", merge=True)
        other.move("p200", 101, "moved")
    with mock.patch.object(AnnMatcher, "__init__", side_effect=AssertionError("a full reload")):
        assert_matches_exact_search(
            indexed_resources, probes + to_single_image_probes(generate_embeddings(2, 2)), 0.1
        )
    assert [
        s.name
        for s in indexed_gallery.search(
            [EMBEDDINGS[0], EMBEDDINGS[100], *generate_embeddings(100, 1)[-1:]]
        )
    ] == [*(None, "moved", "new99")]


def test_remove_erases_quantized_codes_of_person(indexed_gallery, indexed_resources, location):
    quantizer = indexed_resources.store.ann_index.load_quantizer()
    [(_, before)] = indexed_resources.store.ann_index.read_blocks([0])
    fine_code = quantizer.split_block(before)[1][8].tobytes()
    assert fine_code in read_stored_bytes(location)
    indexed_gallery.remove("p7")
    assert fine_code not in read_stored_bytes(location)
    assert EMBEDDINGS[7, :16].tobytes() not in read_stored_bytes(location)
    remaining_ids = np.delete(np.arange(1, BLOCK_SIZE), 7)
    means = ScoringModel.create_default(0.5).compute_means(
        to_single_image_probes(EMBEDDINGS[remaining_ids - 1])
    )
    never_enrolled = quantizer.update_block(None, remaining_ids[:0], remaining_ids, means)
    assert dict(indexed_resources.store.ann_index.read_blocks([0])) == {0: never_enrolled}


def test_remove_deletes_block_when_it_becomes_empty(sqlite_gallery, resources):
    sqlite_gallery.enroll_descriptors(
        generate_names(3 * BLOCK_SIZE), generate_embeddings(3 * BLOCK_SIZE)
    )
    last = generate_embeddings(3 * BLOCK_SIZE)[-1]
    assert sqlite_gallery.search(last)[0].name == "p3071"
    sqlite_gallery.remove("p3071")
    assert resources.store.ann_index.list_block_ids() == [0, 1, 2]
    assert not assert_matches_exact_search(resources, [last[None]])[0].matched


@pytest.mark.parametrize("model_kind", ["default", "narrow", "subspaces", "constrained"])
def test_ann_search_matches_exact_search_for_templates_and_scoring_models(
    sqlite_gallery, resources, model_kind
):
    sqlite_gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
    for seed in (1, 2):
        sqlite_gallery.enroll_descriptors(
            generate_names(300), generate_mated_embeddings(EMBEDDINGS[:300], 0.5, seed)
        )
    if model_kind == "constrained":
        constraint = np.linalg.qr(generate_embeddings(128, 4))[0][:5]
        scoring_model = ScoringModel("cmsm", Calibration(0.0, 0.33), 0.5, None, constraint)
        resources.store.scoring_models.push_model(
            "cmsm", serialize_scoring_model(scoring_model), []
        )
    elif model_kind != "default":
        add_scoring_model(
            sqlite_gallery,
            output_dimensions=40,
            subspace_weight=0.8 if model_kind == "subspaces" else 0.0,
        )
    templates = np.stack(
        [generate_mated_embeddings(EMBEDDINGS[285:315], 0.75, seed) for seed in (3, 4, 5)], axis=1
    )
    assert any(
        decision.matched
        for decision in assert_matches_exact_search(resources, [*templates, *templates[:, :1]])
    )


def test_ann_search_ranks_correctly_when_embeddings_share_a_component(sqlite_gallery, resources):
    def add_common_component(array):
        return normalize_rows(array + 2 * generate_embeddings(1, 7))

    sqlite_gallery.enroll_descriptors(
        generate_names(PERSON_COUNT), add_common_component(EMBEDDINGS)
    )
    decisions = assert_matches_exact_search(
        resources,
        to_single_image_probes(
            add_common_component(generate_mated_embeddings(EMBEDDINGS[:50], 0.7))
        ),
    )
    assert [decision.nearest for decision in decisions] == list(range(1, 51))


def test_ann_search_matches_exact_search_when_similar_people_exceed_candidate_list(
    sqlite_gallery, resources, monkeypatch
):
    monkeypatch.setattr(search, "MIN_COARSE_CANDIDATES", 128)
    similar_embeddings = generate_mated_embeddings(
        generate_embeddings(1, 3).repeat(400, axis=0), 0.97
    )
    sqlite_gallery.enroll_descriptors(
        generate_names(20_000) + generate_names(400, "twin"),
        np.vstack([generate_embeddings(20_000), similar_embeddings]),
    )
    assert_matches_exact_search(
        resources,
        to_single_image_probes(generate_mated_embeddings(similar_embeddings[:8], 0.9, 5)),
    )


def test_ann_search_keeps_fpir_below_target(sqlite_gallery):
    sqlite_gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
    false_positives = [
        s.name
        for s in sqlite_gallery.search(generate_embeddings(1000, 1), stranger_rate=0.2)
        if s.name
    ]
    assert 10 < len(false_positives) < 200


def test_index_is_built_refitted_and_dropped_as_person_count_changes(
    sqlite_gallery, resources, tmp_path
):
    def read_index_state():
        return [row[:2] for row in read_tables(tmp_path / "faces.db")["index_state"]]

    sqlite_gallery.enroll_descriptors(generate_names(2499), EMBEDDINGS[:2499])
    assert sqlite_gallery.search(EMBEDDINGS[5])[0].name == "p5" and read_index_state() == []
    sqlite_gallery.enroll_descriptors(["one more"], EMBEDDINGS[2499])
    assert_matches_exact_search(resources, to_single_image_probes(EMBEDDINGS[2498:2501]))
    assert read_index_state() == [(2500, 2500)]
    for seed in (1, 2):
        sqlite_gallery.enroll_descriptors(
            generate_names(1300, f"{seed}-"), generate_embeddings(1300, seed)
        )
    assert read_index_state() == [(5100, 5100)]
    database = connect_database(tmp_path / "faces.db", create=False)
    with closing(database), database.write_transaction():
        database.execute("DELETE FROM people WHERE id > 2000")
    with resources.store.write_transaction():
        resources.store.change_log.record_changes(range(2001, 5101))
    assert sqlite_gallery.search(EMBEDDINGS[5])[0].name == "p5" and read_index_state() == []
    assert read_tables(tmp_path / "faces.db")["index_blocks"] == []


def test_import_backup_builds_index_for_large_gallery(sqlite_gallery, tmp_path, location):
    sqlite_gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
    sqlite_gallery.export(tmp_path / "faces.zip")
    import_backup(tmp_path / "faces.zip", location)
    probes = generate_mated_embeddings(EMBEDDINGS[:20])
    with Gallery(location) as copy, record_ann_searches() as searches:
        rows = copy.search(probes)
    assert searches.called and rows == sqlite_gallery.search(probes)


def test_gallery_without_faiss_searches_exactly_and_maintains_index(
    sqlite_gallery, resources, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, Gallery(tmp_path / "faces.db") as exact_gallery:
        patch.setitem(sys.modules, "faiss", None)
        exact_gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
        exact_gallery.enroll_descriptors(["new"], generate_embeddings(1, 1))
        assert exact_gallery.search(generate_embeddings(1, 1))[0].name == "new"
    assert assert_matches_exact_search(resources, [generate_embeddings(1, 1)])[0].matched


def test_index_is_not_built_above_max_dimensions(tmp_path, monkeypatch):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", 10)
    with Gallery(tmp_path / "faces.db", "classic") as gallery:
        people = generate_embeddings(20, dimensions=gallery.engine.dimensions)
        gallery.enroll_descriptors(generate_names(20), people)
        assert gallery.search(people[3])[0].name == "p3"
    assert read_tables(tmp_path / "faces.db")["index_state"] == []


def test_ann_search_returns_no_match_when_all_people_share_one_embedding(sqlite_gallery):
    sqlite_gallery.enroll_descriptors(
        generate_names(PERSON_COUNT), EMBEDDINGS[:1].repeat(PERSON_COUNT, axis=0)
    )
    assert [(s.name, bool(s.nearest)) for s in sqlite_gallery.search(EMBEDDINGS[:2])] == [
        (None, True)
    ] * 2


def test_exact_matcher_cache_equals_fresh_load_after_incremental_changes(sqlite_gallery, tmp_path):
    sqlite_gallery.enroll_descriptors(generate_names(900), EMBEDDINGS[:900])
    probes = generate_mated_embeddings(EMBEDDINGS[895:905])
    for index in range(900, 905):
        sqlite_gallery.search(probes)
        sqlite_gallery.enroll_descriptors([f"p{index}"], EMBEDDINGS[index])
        sqlite_gallery.search(probes)
        sqlite_gallery.remove(f"p{index - 900}")
        with Gallery(tmp_path / "faces.db") as fresh:
            assert sqlite_gallery.search(probes) == fresh.search(probes)


def test_ann_candidates_have_the_exact_scores_and_omit_removed_people(sqlite_gallery):
    sqlite_gallery.enroll_descriptors(generate_names(PERSON_COUNT), EMBEDDINGS)
    sqlite_gallery.remove("p0")
    probes = generate_mated_embeddings(EMBEDDINGS[:8])
    with record_ann_searches() as searches:
        rows = sqlite_gallery.search(probes, top_k=5)
    assert searches.called
    for row, scores in zip(rows, probes @ EMBEDDINGS[1:].T, strict=True):
        indices = np.argsort(-scores)[:5]
        assert [each.name for each in row.candidates] == [f"p{index + 1}" for index in indices]
        assert [each.score for each in row.candidates] == pytest.approx(scores[indices], abs=1e-4)
