"""The classic engine's figures, through `evaluate` and `Gallery` at their default settings.

python -m benchmarks.accuracy.classic [TABLE...]

The tables are ranks, strangers, enrollment, lighting, moves, impostors, lfw and speed.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.accuracy import measuring
from benchmarks.accuracy.measuring import evaluate_identification, extract_samples_by_person
from benchmarks.tables import format_table
from facespan import Gallery
from facespan.analysis.salience import compute_salience
from facespan.engines import load_engine
from facespan.matching import Matcher
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.image.decoding import read_image


def slice_images(people, start=None, stop=None, step=None):
    """Apply the same slice to each person's paths."""
    return {name: paths[start:stop:step] for name, paths in people.items()}


def split_fold(people, fold):
    """Split `people` into every third person, starting at index `fold`, and the remainder."""
    fold_names = sorted(people)[fold::3]
    return {n: people[n] for n in fold_names}, {n: people[n] for n in people if n not in fold_names}


def compute_percentage(outcomes):
    return 100 * float(np.mean(outcomes))


@contextmanager
def create_temporary_gallery(people, *, cropped=False):
    """Yield a temporary classic-engine gallery with `people` enrolled."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Gallery(f"{directory}/g.db", "classic") as gallery,
    ):
        for name, inputs in people.items():
            gallery.enroll(name, inputs, cropped=cropped)
        yield gallery


def identify_largest_faces(gallery, people, *, cropped=False):
    """Return each image's true name and the identification result of its largest face."""
    true_names = [name for name, inputs in people.items() for _ in inputs]
    results = gallery.identify(
        [one for inputs in people.values() for one in inputs], cropped=cropped
    )
    results.sort(key=lambda result: result.box.width if result.box else 0)
    largest = {result.index: result for result in results}
    return [(name, largest[index]) for index, name in enumerate(true_names)]


def compute_rank1_accuracy(gallery, people, *, cropped=False):
    """Compute rank-1 accuracy in percent. An image without a detected face is an error."""
    return compute_percentage(
        [s.nearest == name for name, s in identify_largest_faces(gallery, people, cropped=cropped)]
    )


def evaluate_closed_set(gallery_people, probes):
    """Return rank-1 accuracy with one and all images enrolled, and the correct probe set count."""
    engine = load_engine("classic")
    gallery_people, probes = (
        extract_samples_by_person(engine, gallery_people),
        extract_samples_by_person(engine, probes),
    )
    single_image_accuracy, all_images_accuracy = (
        evaluate_identification(engine, part, probes)["rank_1"]
        for part in (slice_images(gallery_people, 0, 1), gallery_people)
    )
    set_accuracy = evaluate_identification(engine, gallery_people, probes, as_sets=True)["rank_1"]
    return single_image_accuracy, all_images_accuracy, round(set_accuracy * len(probes) / 100)


def evaluate_open_set(gallery_people, probes, *, cropped=False, folds=range(3)):
    """Return TPIR, misidentification rate and FPIR, with each third unenrolled in turn."""
    engine = load_engine("classic")
    gallery_people, probes = (
        extract_samples_by_person(engine, people, cropped=cropped)
        for people in (gallery_people, probes)
    )
    splits = [split_fold(gallery_people, fold) for fold in folds]
    results = [
        evaluate_identification(engine, enrolled_people, probes) for _, enrolled_people in splits
    ]
    return [
        float(np.average([f[name] for f in results], weights=[len(t[side]) for t in splits]))
        for name, side in (("named_right", 1), ("misnamed", 1), ("strangers_named", 0))
    ]


def evaluate_adaptation(people, fold):
    """Return rank-1 accuracy before and after `adapt` on one fold, and the selected method."""
    train_people, test_people = split_fold(people, fold)
    with create_temporary_gallery(slice_images(test_people, 0, 1), cropped=True) as gallery:
        before = compute_rank1_accuracy(gallery, slice_images(test_people, 1), cropped=True)
        with tempfile.TemporaryDirectory() as directory:
            for name, paths in train_people.items():
                Path(directory, name).mkdir()
                for path in paths:
                    Path(directory, name, path.name).write_bytes(path.read_bytes())
            gallery.adapt(directory, cropped=True)
        return (
            before,
            compute_rank1_accuracy(gallery, slice_images(test_people, 1), cropped=True),
            gallery.method,
        )


def read_images(people):
    """Replace each person's paths with their images."""
    return {name: [read_image(path) for path in paths] for name, paths in people.items()}


def perturb_images(people, shift_pixels, scale):
    """Shift the images right, down, left and up in turn, alternately scaling up and down."""
    directions = cycle([(1, 0, 1), (0, 1, -1), (-1, 0, 1), (0, -1, -1)])

    def warp_image(frame, x_direction, y_direction, sign):
        height, width = frame.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, 1 + sign * scale)
        matrix[:, 2] += x_direction * shift_pixels, y_direction * shift_pixels
        return cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)

    return {
        name: [warp_image(image, *next(directions)) for image in images]
        for name, images in people.items()
    }


def extract_embeddings(people, *, cropped=False):
    """Return one embedding per image (zero if no face is detected) and its person index."""
    engine, embeddings = load_engine("classic"), []
    for frame in (image for images in people.values() for image in images):
        faces = (
            [engine.detector.estimate_landmarks(frame)] if cropped else engine.detect_faces(frame)
        )
        face = max(faces, key=lambda f: compute_salience(f.box, *frame.shape[1::-1]), default=None)
        crops = [engine.embedder.align_face(frame, face)] if face else []
        embeddings.append(engine.compute_embeddings(crops).sum(axis=0))
    return np.array(embeddings), np.arange(len(people)).repeat([len(p) for p in people.values()])


def evaluate_misalignment(gallery_people, probes, shift_pixels, scale):
    """Return rank-1 accuracy on warped crops, with and without the search."""
    model = create_default_scoring_model(load_engine("classic"))
    gallery = extract_embeddings(read_images(slice_images(gallery_people, 0, 1)), cropped=True)[0]
    warped = perturb_images(read_images(probes), shift_pixels, scale)
    embeddings, labels = extract_embeddings(warped, cropped=True)
    matchers = (
        Matcher(each, dict(enumerate(gallery[:, None])))
        for each in (model, replace(model, variants=None))
    )
    return [
        compute_percentage(matcher.find_nearest_people(embeddings[:, None]) == labels)
        for matcher in matchers
    ]


def evaluate_enrollment(people, *, cropped=False):
    """Return the percentages of own photos refused, and of other people's photos accepted.

    Each person is enrolled into an empty gallery, in one call with a photo of three other people.
    """
    path_lists, own_refused, others_accepted = list(people.values()), [], []
    for index, paths in enumerate(path_lists):
        others = [path_lists[(index + step) % len(people)][step] for step in (1, 2, 3)]
        with create_temporary_gallery({}) as gallery:
            result = gallery.enroll("person", [*paths, *others], cropped=cropped)
        refused_files = {failure.file for failure in result.refused}
        own_refused += [str(path) in refused_files for path in paths]
        others_accepted += [str(path) not in refused_files for path in others]
    return compute_percentage(own_refused), compute_percentage(others_accepted)


def compute_impostor_statistics(people, *, cropped=False):
    """Return the mean and the 0.999 quantile of the non-mated cosine similarities."""
    embeddings, labels = extract_embeddings(read_images(people), cropped=cropped)
    scores = (embeddings @ embeddings.T)[labels[:, None] != labels]
    return float(scores.mean()), float(np.quantile(scores, 0.999))


def measure_cpu_times(identity_count, probe_count):
    """Return CPU seconds on LFW crops: facespan enroll and identify, LBPH train and predict."""
    lfw_people = datasets.list_dataset("lfw")
    gallery_people = list(islice(lfw_people.values(), identity_count))
    probe_paths = [path for paths in lfw_people.values() for path in paths[1:]][:probe_count]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "known").mkdir()
        files = [f"{directory}/known/{number}.png" for number in range(identity_count)]
        files += [f"{directory}/{number}.png" for number in range(probe_count)]
        for file, path in zip(
            files, [paths[0] for paths in gallery_people] + probe_paths, strict=True
        ):
            face = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[66:186, 73:178]
            cv2.imwrite(file, cv2.resize(face, (84, 96), interpolation=cv2.INTER_AREA))
        timestamps = [time.process_time()]
        with create_temporary_gallery({}) as gallery:
            gallery.enroll_folder(f"{directory}/known", cropped=True)
            timestamps.append(time.process_time())
            gallery.identify(files[identity_count:], cropped=True)
        timestamps.append(time.process_time())
        lbph = cv2.face.LBPHFaceRecognizer_create()
        lbph.train(
            [cv2.imread(f, cv2.IMREAD_GRAYSCALE) for f in files[:identity_count]],
            np.arange(identity_count),
        )
        timestamps.append(time.process_time())
        for file in files[identity_count:]:
            lbph.predict(cv2.imread(file, cv2.IMREAD_GRAYSCALE))
        timestamps.append(time.process_time())
        return np.diff(timestamps).tolist()


def build_rank_table():
    series = {number: datasets.list_pointing(number) for number in (1, 2)}
    rows = [[a, *evaluate_closed_set(series[a], series[b])] for a, b in ((1, 2), (2, 1))]
    return format_table(
        ["Series enrolled", "From one photo", "From nine", "Sets right, of 15"], rows
    )


def build_open_set_table():
    first, second = datasets.list_pointing(1), datasets.list_pointing(2)
    first_half, second_half = (
        slice_images(datasets.list_orl(), 0, 5),
        slice_images(datasets.list_orl(), 5),
    )
    cfp = dict(islice(datasets.list_dataset("cfp").items(), 90))
    rows = [
        ["Pointing'04, nine of series 1", *evaluate_open_set(first, second)],
        ["Pointing'04, nine of series 2", *evaluate_open_set(second, first)],
        ["Pointing'04, one of series 1", *evaluate_open_set(slice_images(first, 0, 1), second)],
        ["ORL, photos 1-5", *evaluate_open_set(first_half, second_half, cropped=True)],
        ["ORL, photos 6-10", *evaluate_open_set(second_half, first_half, cropped=True)],
        [
            "CFP, five frontal",
            *evaluate_open_set(slice_images(cfp, 0, 5), slice_images(cfp, 5, 10), cropped=True),
        ],
    ]
    return format_table(["Enrolled", "TPIR", "Misidentified", "FPIR"], rows)


def build_enrollment_table():
    yaleb = slice_images(datasets.list_yale_b(), None, None, 6)
    rows = [
        ["Pointing'04, series 1", *evaluate_enrollment(datasets.list_pointing(1))],
        ["ORL", *evaluate_enrollment(datasets.list_orl(), cropped=True)],
        ["Yale B, every sixth light", *evaluate_enrollment(yaleb, cropped=True)],
    ]
    return format_table(["Set", "Own photos refused", "Other people accepted"], rows)


def build_lighting_table():
    rows = [[fold + 1, *evaluate_adaptation(datasets.list_yale_b(), fold)] for fold in range(3)]
    return format_table(["Third learnt from", "Before", "After", "Method in use"], rows)


def build_perturbation_table():
    changes = {"Unmoved": (0, 0), "2 px": (2, 0), "4 px": (4, 0), "5%": (0, 0.05), "10%": (0, 0.1)}
    orl, yaleb = datasets.list_orl(), datasets.list_yale_b()
    cfp = dict(islice(datasets.list_dataset("cfp").items(), 90))
    rows = []
    for title, people, probe_range in (
        ("ORL", orl, (1,)),
        ("Yale B, every fourth light", yaleb, (3, None, 4)),
        ("CFP, frontal", cfp, (1, 5)),
    ):
        probes = slice_images(people, *probe_range)
        columns = [evaluate_misalignment(people, probes, *change) for change in changes.values()]
        rows += zip([title] * 2, ("Search", "None"), *columns, strict=True)
    return format_table(["Probes", "Correction", *changes], rows)


def build_impostor_table():
    first, second = datasets.list_pointing(1), datasets.list_pointing(2)
    results = {
        "Pointing'04": compute_impostor_statistics(
            {name: first[name] + second[name] for name in first}
        ),
        "ORL": compute_impostor_statistics(datasets.list_orl(), cropped=True),
        "Yale B": compute_impostor_statistics(datasets.list_yale_b(), cropped=True),
        "CFP, frontal": compute_impostor_statistics(
            slice_images(datasets.list_dataset("cfp"), 0, 10), cropped=True
        ),
    }
    rows = [[title, *(f"{score:.3f}" for score in scores)] for title, scores in results.items()]
    return format_table(["Set", "Mean", "Threshold at FMR 0.001"], rows)


def build_lfw_table():
    results = measuring.evaluate_lfw_pairs("classic")
    rates = {name: 100 * rate.value for name, rate in results.results["pairs"].measures.items()}
    detection_rate = 100 * (1 - len(results.no_face) / results.files)
    row = detection_rate, rates["accuracy"], 100 - rates["frr"], rates["far"]
    return format_table(
        ["Photos with a face", "Accuracy", "Same, accepted", "Different, accepted"], [row]
    )


def build_speed_table():
    enroll_seconds, identify_seconds, train_seconds, predict_seconds = measure_cpu_times(1000, 2000)
    rows = [
        ["Enroll 1,000", enroll_seconds, train_seconds],
        ["Identify 2,000", identify_seconds, predict_seconds],
    ]
    header = ["CPU seconds", "classic", "LBPH", "LBPH / classic"]
    return format_table(header, [[*row, row[2] / row[1]] for row in rows])


if __name__ == "__main__":
    tables = {
        "ranks": build_rank_table,
        "strangers": build_open_set_table,
        "enrollment": build_enrollment_table,
        "lighting": build_lighting_table,
        "moves": build_perturbation_table,
        "impostors": build_impostor_table,
        "lfw": build_lfw_table,
        "speed": build_speed_table,
    }
    for name, build_table in tables.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            print(f"{name}\n\n{build_table()}\n", flush=True)
