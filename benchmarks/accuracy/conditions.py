"""False matches among faces that share a condition: `python -m benchmarks.accuracy.conditions`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import datasets
from benchmarks.accuracy.degradations import CONDITIONS, apply_condition
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.salience import compute_salience
from facespan.engines import load_engine
from facespan.gallery.verification import compare_observations
from facespan.matching import Matcher
from facespan.matching import cohort as cohort_module
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.image.decoding import read_image

SIDE_LIGHT = "Side light, 70 to 95 degrees"
NO_DENSITY = {"DENSE_SLOPE": 0, "SPARSE_SLOPE": 0}
LOW_QUALITY_PROBES = "Blur, sigma 3", "20 px", "Blue mask", "JPEG quality 5"


def detect_primary_face(analyzer, image):
    def get_salience(face):
        return compute_salience(face.box, *image.shape[1::-1])

    return max(analyzer.detect_faces(image), key=get_salience, default=None)


def collect_faces(engine, person_count, clean_count):
    """Return (person, image, detection) entries by condition. All networks share one detector."""
    analyzer = FaceAnalyzer(engine)

    def detect_all(images, analyzer=analyzer):
        entries = (
            (person, image, detect_primary_face(analyzer, image)) for person, image in images
        )
        return [entry for entry in entries if entry[2]]

    def read_all(people, select_file=lambda file: True):
        return (
            (person, read_image(file))
            for person, files in people.items()
            for file in filter(select_file, files)
        )

    # People with one photo, from the end of the alphabet.
    lfw = [item for item in datasets.list_dataset("lfw").items() if len(item[1]) == 1][::-1]
    faces = {"Clean": detect_all(read_all(dict(lfw[: person_count + clean_count])))}
    originals, faces["Cohort"] = faces["Clean"][:person_count], faces["Clean"][person_count:]
    faces["Clean"] = originals
    for name in CONDITIONS:
        faces[name] = detect_all(
            (person, apply_condition(name, image, face)) for person, image, face in originals
        )
    side_lit = {
        person: [file for file in files if 70 <= datasets.parse_light_angle(file) <= 95][::5]
        for person, files in list(datasets.list_yale_b().items())[:person_count]
    }
    faces[SIDE_LIGHT] = detect_all(read_all(side_lit), replace(analyzer, cropped=True))
    faces["ORL"] = detect_all(read_all(datasets.list_orl(), lambda file: file.stem in "5678"))
    faces["Pointing'04"] = detect_all(read_all(datasets.list_pointing(1, tilt=0)))
    return faces


def embed_entries(engine, entries):
    observations = FaceAnalyzer(engine).embed_faces([entry[1:] for entry in entries])
    return [
        (entry[0], observation) for entry, observation in zip(entries, observations, strict=True)
    ]


def match_faces(engine, references, probes, use_quality=True):
    matcher = Matcher(
        create_default_scoring_model(engine),
        dict(enumerate(face.embedding[None] for face in references)),
        dict(enumerate(face.quality.utility for face in references)) if use_quality else None,
    )
    return matcher.match_probes(
        [face.embedding[None] for face in probes],
        qualities=[face.quality.utility for face in probes],
    )


def measure_fpir(engine, faces, cohort, shared_count, gallery_size, trial_count=30):
    """Enroll `shared_count` people of `faces` among clean ones, and probe with the others."""
    rng, named = np.random.default_rng(0), []
    for _ in range(trial_count):
        shuffled = dict(faces[index] for index in rng.permutation(len(faces)))
        enrolled = dict(list(shuffled.items())[:shared_count])
        clean = rng.permutation(len(cohort))[: gallery_size - shared_count]
        references = [*enrolled.values(), *(cohort[index][1] for index in clean)]
        probes = [face for person, face in faces if person not in enrolled]
        named += [decision.matched for decision in match_faces(engine, references, probes)]
    return 100 * np.mean(named)


def measure_fmr(engine, faces):
    """Return the percentage of non-mated pairs that `verify` calls the same."""
    people = np.array([person for person, _ in faces])
    embeddings = np.stack([face.embedding for _, face in faces])
    is_non_mated = np.triu(people[:, None] != people)
    # No pair below the engine's threshold can be the same.
    pairs = np.argwhere(is_non_mated & (embeddings @ embeddings.T >= engine.threshold - 1e-5))
    same = sum(bool(compare_observations(engine, [faces[a][1]], [faces[b][1]])) for a, b in pairs)
    return 100 * same / is_non_mated.sum()


def collect_mated_faces(engine, person_count, degraded_count):
    """Return references, and one mated probe of each person by condition."""
    analyzer, faces = FaceAnalyzer(engine), {"References": [], "Clean": []}
    people = [item for item in datasets.list_dataset("lfw").items() if len(item[1]) > 1]
    for person, files in people[:person_count]:
        for name, file in zip(("References", "Clean"), files, strict=False):
            image = read_image(file)
            faces[name].append((person, image, detect_primary_face(analyzer, image)))
    for name in LOW_QUALITY_PROBES:
        images = [
            (person, apply_condition(name, image, face))
            for person, image, face in faces["Clean"][:degraded_count]
            if face
        ]
        faces[name] = [(p, image, detect_primary_face(analyzer, image)) for p, image in images]
    return {name: [entry for entry in entries if entry[2]] for name, entries in faces.items()}


def measure_tpir(engine, references, probes, gallery_size, *, normalize):
    """Return the percentage of probes named correctly in disjoint galleries of `gallery_size`."""
    named = []
    for start in range(0, len(references), gallery_size):
        enrolled = dict(references[start : start + gallery_size])
        mated = [(person, face) for person, face in probes if person in enrolled]
        with nullcontext() if normalize else mock.patch.multiple(cohort_module, **NO_DENSITY):
            decisions = match_faces(
                engine, list(enrolled.values()), [f for _, f in mated], normalize
            )
        named += [
            decision.matched and list(enrolled)[decision.nearest] == person
            for (person, _), decision in zip(mated, decisions, strict=True)
        ]
    return 100 * np.mean(named)


def measure_cost(engine, entries):
    """Return rows of TPIR without and with quality and density, for clean references."""
    faces = {name: embed_entries(engine, each) for name, each in entries.items()}
    tasks = [("Clean", 100), ("Clean", 1000), *((name, 100) for name in LOW_QUALITY_PROBES)]
    return [
        [name, size]
        + [
            measure_tpir(engine, faces["References"], faces[name], size, normalize=n)
            for n in (False, True)
        ]
        for name, size in tasks
    ]


def write_shifted_engine(directory):
    """Write MobileFaceNet with unit-length output, shifted to a non-mated mean of about 0.10."""
    source = Path(datasets.get_engine_reference("mobilefacenet"))
    model = onnx.load(source.with_name("MobileFaceNet.onnx"))
    direction = np.random.default_rng(0).normal(size=(1, 128))
    shift = (direction / np.linalg.norm(direction) / 3).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(shift, "shift"))
    model.graph.node.extend(
        [
            helper.make_node("LpNormalization", [model.graph.output[0].name], ["unit"], axis=1),
            helper.make_node("Add", ["unit", "shift"], ["shifted"]),
        ]
    )
    model.graph.output[0].name = "shifted"
    onnx.save(model, directory / "shifted.onnx")
    lines = [line for line in source.read_text().splitlines() if not line.startswith("sha256")]
    text = "\n".join(lines).replace("MobileFaceNet.onnx", "shifted.onnx")
    path = directory / "shifted.toml"
    path.write_text(text.replace('file = "face_', f'file = "{source.parent.as_posix()}/face_'))
    return path


def measure_conditions(engine, entries, trial_count=30):
    """Return a row for each condition: quality, FPIR at 1 of 10 and 5 of 100, and FMR."""
    cohort = embed_entries(engine, entries["Cohort"])
    rows = {}
    for name in ("Clean", *CONDITIONS, SIDE_LIGHT):
        faces = embed_entries(engine, entries[name])
        rows[name] = [
            np.median([face.quality.utility for _, face in faces]),
            measure_fpir(engine, faces, cohort, 1, 10, trial_count),
            measure_fpir(engine, faces, cohort, 5, 100, trial_count),
            measure_fmr(engine, faces),
        ]
    groups = {
        name: measure_fpir(
            engine, embed_entries(engine, entries[name]), cohort, 10, 210, 3 * trial_count
        )
        for name in ("ORL", "Pointing'04")
    }
    return rows, groups


def main():
    references = [*map(datasets.get_engine_reference, datasets.ENGINE_NAMES)]
    entries = collect_faces(load_engine(references[0]), person_count=200, clean_count=500)
    with TemporaryDirectory() as directory:
        for reference in (*references, write_shifted_engine(Path(directory))):
            engine = load_engine(reference)
            rows, groups = measure_conditions(engine, entries)
            print(
                f"{Path(reference).stem}: mean {engine.impostor_mean}, "
                f"threshold {engine.threshold:.3f}"
            )
            header = "Condition", "Median quality", "FPIR, 1 of 10", "FPIR, 5 of 100", "FMR"
            print(
                format_table(
                    header, [[name, *(f"{v:.2f}" for v in row)] for name, row in rows.items()]
                )
            )
            print(
                ", ".join(
                    f"10 of {name} among 200: FPIR {fpir:.1f}" for name, fpir in groups.items()
                )
            )
    entries = collect_mated_faces(load_engine(references[0]), person_count=1000, degraded_count=200)
    for engine in map(load_engine, references):
        header = f"Probes, {engine.name}", "Gallery", "TPIR without", "TPIR with"
        print(format_table(header, measure_cost(engine, entries)))


if __name__ == "__main__":
    main()
