import numpy as np
import pytest

from benchmarks.accuracy import conditions
from facespan.engines import load_engine


@pytest.fixture(scope="module")
def entries(engine):
    return conditions.collect_faces(engine, person_count=10, cohort_count=9, photo_count=1)


def test_faces_that_share_a_condition_rarely_match(entries, each_engine_reference):
    engine = load_engine(each_engine_reference)
    cohort = conditions.embed_entries(engine, entries["Cohort"])
    for name in (*conditions.CONDITIONS, conditions.SIDE_LIGHT):
        faces = conditions.embed_entries(engine, entries[name])
        assert conditions.measure_fpir(engine, faces, cohort, 1, 10, trial_count=10) <= 2, name
        assert conditions.measure_fmr(engine, faces) <= 2, name


def test_poor_sample_identifies_poor_faces_of_its_person(entries, sface_engine):
    cohort, faces = (
        conditions.embed_entries(sface_engine, entries[name])
        for name in ("Cohort", conditions.SIDE_LIGHT)
    )
    assert np.median([face.quality.overall for _, face in faces]) < 0.2
    assert conditions.measure_tpir(sface_engine, faces, faces, cohort) >= 50
