"""Error rates among faces that share a condition: `python -m benchmarks.accuracy.conditions`."""

import numpy as np

from benchmarks import datasets
from benchmarks.accuracy.degradations import CONDITIONS, apply_condition
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.salience import compute_salience
from facespan.engines import load_engine
from facespan.gallery.verification import compare_observations
from facespan.matching import Matcher
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.image.decoding import read_image

SIDE_LIGHT = "Side light, 70 to 95 degrees"
COLUMNS = (
    *("Condition", "Median quality", "FPIR, 1 of 10", "FPIR, 5 of 100", "FMR"),
    *("TPIR, clean sample", "TPIR, sample in the condition"),
)


def detect_primary_face(analyzer, image):
    def get_salience(face):
        return compute_salience(face.box, *image.shape[1::-1])

    return max(analyzer.detect_faces(image), key=get_salience, default=None)


def detect_entries(analyzer, images):
    """Return (person, image, detection) for each (person, image) that has a face."""
    entries = ((person, image, detect_primary_face(analyzer, image)) for person, image in images)
    return [entry for entry in entries if entry[2]]


def read_photos(people):
    return ((person, read_image(file)) for person, files in people for file in files)


def collect_faces(engine, person_count, cohort_count, photo_count=2):
    """Return entries by condition. "Cohort" has other people, and "Frontal light" Yale B's."""
    analyzer, lfw = FaceAnalyzer(engine), datasets.list_dataset("lfw").items()
    mated = [(person, files[:photo_count]) for person, files in lfw if len(files) > 1]
    unmated = [(person, files) for person, files in lfw if len(files) == 1]
    faces = {
        "Clean": detect_entries(analyzer, read_photos(mated[:person_count])),
        "Cohort": detect_entries(analyzer, read_photos(unmated[:cohort_count])),
    }
    for name in CONDITIONS:
        images = ((person, apply_condition(name, *photo)) for person, *photo in faces["Clean"])
        faces[name] = detect_entries(analyzer, images)
    yale_b = [*datasets.list_yale_b().items()][:person_count]
    side_lit = [
        (person, [file for file in files if 70 <= datasets.parse_light_angle(file) <= 95][1::5])
        for person, files in yale_b
    ]
    frontal = [(person, files[:1]) for person, files in yale_b]
    for name, people in ((SIDE_LIGHT, side_lit), ("Frontal light", frontal)):
        faces[name] = detect_entries(FaceAnalyzer(engine, cropped=True), read_photos(people))
    return faces


def embed_entries(engine, entries):
    """Return (person, observation) for each entry."""
    observations = FaceAnalyzer(engine).embed_faces([entry[1:] for entry in entries])
    return [(entry[0], face) for entry, face in zip(entries, observations, strict=True)]


def name_probes(engine, references, probes):
    """Return the name of each probe, or None. Both arguments hold (person, observation)."""
    matcher = Matcher(
        create_default_scoring_model(engine),
        dict(enumerate(face.embedding[None] for _, face in references)),
        dict(enumerate(face.quality.overall for _, face in references)),
    )
    decisions = matcher.match_probes(
        [face.embedding[None] for _, face in probes],
        qualities=[face.quality.overall for _, face in probes],
    )
    return [references[each.nearest][0] if each.matched else None for each in decisions]


def measure_fpir(engine, faces, cohort, shared_count, gallery_size, trial_count=30):
    """Enroll `shared_count` people of `faces` among clean ones, and probe with the others."""
    rng, names = np.random.default_rng(0), []
    for _ in range(trial_count):
        shuffled = dict(faces[index] for index in rng.permutation(len(faces)))
        enrolled = dict([*shuffled.items()][:shared_count])
        clean = rng.permutation(len(cohort))[: gallery_size - shared_count]
        references = [*enrolled.items(), *(cohort[index] for index in clean)]
        names += name_probes(engine, references, [f for f in faces if f[0] not in enrolled])
    return 100 * np.mean([name is not None for name in names])


def measure_tpir(engine, faces, samples, cohort, shared_count=5, gallery_size=100):
    """Enroll each person's first of `samples` among clean ones, and probe with later `faces`."""
    references, first_faces, is_correct = [*dict(samples[::-1]).items()], dict(faces[::-1]), []
    for start in range(0, len(references), shared_count):
        enrolled = dict(references[start : start + shared_count])
        probes = [(p, face) for p, face in faces if p in enrolled and face is not first_faces[p]]
        gallery = [*enrolled.items(), *cohort[: gallery_size - len(enrolled)]]
        names = name_probes(engine, gallery, probes)
        is_correct += [name == person for name, (person, _) in zip(names, probes, strict=True)]
    return 100 * np.mean(is_correct)


def measure_fmr(engine, faces):
    """Return the percentage of non-mated pairs that `verify` calls the same."""
    people = np.array([person for person, _ in faces])
    embeddings = np.stack([face.embedding for _, face in faces])
    is_non_mated = np.triu(people[:, None] != people)
    # No pair below the engine's threshold can be the same.
    pairs = np.argwhere(is_non_mated & (embeddings @ embeddings.T >= engine.threshold - 1e-5))
    same = sum(bool(compare_observations(engine, [faces[a][1]], [faces[b][1]])) for a, b in pairs)
    return 100 * same / is_non_mated.sum()


def measure_conditions(engine, entries):
    """Return a row of `COLUMNS` for each condition."""
    embedded = {name: embed_entries(engine, each) for name, each in entries.items()}
    cohort, rows = embedded["Cohort"], []
    for name in ("Clean", *CONDITIONS, SIDE_LIGHT):
        faces = embedded[name]
        clean = embedded["Frontal light" if name == SIDE_LIGHT else "Clean"]
        values = (
            np.median([face.quality.overall for _, face in faces]),
            measure_fpir(engine, faces, cohort, 1, 10),
            measure_fpir(engine, faces, cohort, 5, 100),
            measure_fmr(engine, faces),
        )
        tpirs = (measure_tpir(engine, faces, samples, cohort) for samples in (clean, faces))
        rows.append([name, *(f"{value:.2f}" for value in values), *tpirs])
    return rows


def main():
    engine = load_engine(datasets.get_engine_reference())
    entries = collect_faces(engine, person_count=100, cohort_count=300)
    print(format_table(COLUMNS, measure_conditions(engine, entries)))


if __name__ == "__main__":
    main()
