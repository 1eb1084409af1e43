from benchmarks import datasets
from benchmarks.accuracy import enrollment
from facespan import Gallery


def test_non_mated_photos_are_refused_and_mated_photos_are_accepted(sface_engine, tmp_path):
    lfw = [*datasets.list_dataset("lfw").values()]
    non_mated = enrollment.extract_templates(
        sface_engine, [photos[0] for photos in lfw if len(photos) == 1][:50]
    )
    mated = enrollment.extract_people(
        sface_engine, [photos for photos in lfw if len(photos) >= 8][:2]
    )
    with Gallery(tmp_path / "faces.db", sface_engine.reference) as gallery:
        _, batch_taken, batch_named, singly_taken, singly_named = (
            enrollment.measure_non_mated_photos(gallery, mated, 3, non_mated)
        )
        mated_rates = enrollment.measure_mated_photos(
            gallery, [(photos[:3], photos[3:]) for photos in mated]
        )
    assert max(batch_taken, singly_taken) <= 3
    assert min(batch_named, singly_named, *mated_rates) >= 90


def test_track_merging_finds_each_person_among_many_tracks(engine):
    assert enrollment.measure_track_merging(engine, 600, 7)[1] == 7
