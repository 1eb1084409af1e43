"""Error rates and speed of the enrollment checks: `python -m benchmarks.accuracy.enrollment`."""

import time
from dataclasses import replace
from itertools import count

import numpy as np

from benchmarks import datasets
from benchmarks.accuracy.conditions import detect_entries, embed_entries, read_photos
from benchmarks.tables import format_table
from facespan import Gallery
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import load_engine
from facespan.enrollment.enroller import Enroller, EnrollmentRequest
from facespan.enrollment.quality_check import check_quality
from facespan.identification.identifier import Identifier
from facespan.identification.probe import Origin, Probe
from facespan.methods.linalg import normalize_rows
from facespan.records import Box
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate
from facespan.tracking import merge_tracks_by_identity

CHECK_REASON_CODES = "inconsistent_identity", "matches_other_person", "duplicate_sample"


def extract_templates(engine, paths):
    """Return the template of the primary face of each photo that has one."""
    entries = detect_entries(FaceAnalyzer(engine), read_photos([(None, paths)]))
    return [FaceTemplate((face,), 1) for _, face in embed_entries(engine, entries)]


def extract_people(engine, people):
    return [extract_templates(engine, paths) for paths in people]


def enroll_templates(gallery, name, templates, force=False):
    """Enroll as `Gallery.enroll` does, and return whether each template passed the identity checks.

    Templates that are too small or too blurred are omitted from the result.
    """
    request = EnrollmentRequest(name, force)
    for index, template in enumerate(templates):
        request.add_template(template, None, index, b"")
    indices = [template.input_index for template in request.pending]
    enroller = Enroller(gallery._resources, gallery.engine, False, skip_enrolled_files=False)
    [result] = enroller.commit_requests([request])
    refused = {each.index for each in result.refused if each.reason_code in CHECK_REASON_CODES}
    return [index not in refused for index in indices]


def offer_templates(gallery, references, offered, probes=(), *, is_batch):
    """Enroll a person and offer `offered`. Return the accepted and the named flags."""
    enroll_templates(gallery, "person", references, force=True)
    batches = [offered] if is_batch else [[template] for template in offered]
    accepted = [flag for batch in batches for flag in enroll_templates(gallery, "person", batch)]
    rows = Identifier(gallery._resources).identify_probes(
        [Probe(each, Origin()) for each in probes]
    )
    gallery.remove("person")
    return accepted, [row.name == "person" for row in rows]


def compute_percentages(outcomes):
    """Pool the tuples of flag lists in `outcomes`, and return one percentage per position."""
    columns = (np.concatenate(column) for column in zip(*outcomes, strict=True))
    return [100 * float(flags.mean()) for flags in columns if len(flags)]


def measure_non_mated_photos(gallery, people, sample_count, non_mated):
    """Return the initial TPIR, then the acceptance rate and the TPIR after each offer mode."""
    row = []
    for offered, is_batch in (([], True), (non_mated, True), (non_mated, False)):
        row += compute_percentages(
            offer_templates(
                gallery, photos[:sample_count], offered, photos[sample_count:], is_batch=is_batch
            )
            for photos in people
        )
    return row


def measure_mated_photos(gallery, splits):
    """Return the fraction of `offered` that is accepted in a batch, and one at a time."""
    return [
        compute_percentages(
            offer_templates(gallery, *split, is_batch=is_batch) for split in splits
        )[0]
        for is_batch in (True, False)
    ]


def measure_conflicts(gallery, mated, new_people):
    """Return the refusal rates of new people, and of enrolled people under a new name."""
    flags = [enroll_templates(gallery, f"new {i}", [each]) for i, each in enumerate(new_people)]
    for index, photos in enumerate(mated):
        enroll_templates(gallery, f"member {index}", photos[:3], force=True)
    alias_flags, numbers = [], count()
    for template in (template for photos in mated for template in photos[3:]):
        alias_flags.append(enroll_templates(gallery, name := f"alias {next(numbers)}", [template]))
        if any(alias_flags[-1]):
            gallery.remove(name)
    return [100 - 100 * float(np.concatenate(each).mean()) for each in (flags, alias_flags)]


def measure_track_merging(engine, track_count, person_count, observation_count=4):
    """Return the CPU seconds to merge synthetic consecutive tracks, and the number of groups."""
    rng = np.random.default_rng(0)
    identities = normalize_rows(rng.standard_normal((person_count, engine.dimensions), np.float32))
    noise = rng.standard_normal((track_count, observation_count, engine.dimensions), np.float32)
    observation = FaceObservation(Box(0, 0, 99, 99), identities[0], FaceQuality(99, 1, 1, 1, 1))
    tracks = []
    for index in range(track_count):
        rows = normalize_rows(identities[index % person_count] + 0.4 * normalize_rows(noise[index]))
        observations = tuple(replace(observation, embedding=row) for row in rows)
        tracks.append(FaceTemplate(observations, rng.random(), index, index + 1, index + 1))
    start = time.process_time()
    groups = merge_tracks_by_identity(engine, tracks)
    return time.process_time() - start, len(groups)


def main():
    engine = load_engine(datasets.get_engine_reference())
    # From the end of each dataset: the constants were chosen on people from the start.
    lfw = [*datasets.list_dataset("lfw").values()][::-1]
    cfp = [*datasets.list_dataset("cfp").values()][:-41:-1]
    rng = np.random.default_rng(0)
    pointing = [rng.permutation(paths) for paths in datasets.list_dataset("pointing04").values()]
    non_mated = extract_templates(engine, [photos[0] for photos in lfw if len(photos) == 1][:300])
    mated = extract_people(engine, [photos for photos in lfw if len(photos) >= 8][:20])
    posed = extract_people(engine, pointing[-4:])
    frontal, profiles = (
        extract_people(engine, [[p for p in photos if pose in p.name] for photos in cfp])
        for pose in ("frontal", "profile")
    )
    with Gallery(":memory:", engine.reference) as gallery:
        header = "Samples", "Named", "Batch: taken", "Named", "Singly: taken", "Named"
        rows = [
            [sample_count, *measure_non_mated_photos(gallery, people, sample_count, non_mated)]
            for sample_count, people in ((3, mated), (100, posed))
        ]
        print(format_table(header, rows))
        splits = {
            "LFW, 3 enrolled": [(photos[:3], photos[3:]) for photos in mated],
            "Pointing'04, 3 enrolled": [(photos[:3], photos[3:]) for photos in posed],
            "Pointing'04, 100 enrolled": [(photos[:100], photos[100:]) for photos in posed],
            "CFP profiles, 10 frontal enrolled": [*zip(frontal, profiles, strict=True)],
        }
        rows = [[name, *measure_mated_photos(gallery, each)] for name, each in splits.items()]
        print(format_table(("Own photos accepted", "Batch", "Singly"), rows))
        false_accepts = [
            offer_templates(gallery, photos, [*profiles[index], other[0]], is_batch=True)[0][-1]
            for index, photos in enumerate(frontal)
            for other in (profiles * 2)[index + 1 : index + 6]
            if other and not check_quality(other[0].observations[0].quality)
        ]
        print(f"A stranger's profile among own profiles: {100 * np.mean(false_accepts):.1f} taken")
        rates = measure_conflicts(gallery, mated, non_mated)
        print(format_table(("New people refused", "Members refused under a new name"), [rates]))
    rows = [
        [track_count]
        + [f"{measure_track_merging(engine, track_count, n)[0]:.3f}" for n in (1, track_count)]
        for track_count in (150, 1500)
    ]
    print(format_table(("Tracks", "One person, s", "All different, s"), rows))


if __name__ == "__main__":
    main()
