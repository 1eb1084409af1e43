import pytest

from benchmarks.accuracy import conditions
from facespan.engines import load_engine


@pytest.fixture(scope="module")
def entries(engine):
    return conditions.collect_faces(engine, person_count=12, clean_count=10)


def test_faces_that_share_a_condition_rarely_match(entries, each_engine_reference):
    engine = load_engine(each_engine_reference)
    cohort = conditions.embed_entries(engine, entries["Cohort"])
    for name in (*conditions.CONDITIONS, conditions.SIDE_LIGHT):
        faces = conditions.embed_entries(engine, entries[name])
        assert conditions.measure_fpir(engine, faces, cohort, 1, 10, trial_count=10) <= 3, name
        assert conditions.measure_fmr(engine, faces) <= 2, name


def test_non_mated_mean_is_measured_if_the_engine_file_omits_it(engine, tmp_path):
    shifted = load_engine(conditions.write_shifted_engine(tmp_path))
    assert (engine.impostor_mean, engine.threshold) == (0, 0.334)
    assert 0.04 <= shifted.impostor_mean <= 0.15
    assert shifted.threshold > 0.35
