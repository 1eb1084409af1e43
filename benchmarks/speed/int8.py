"""The speed and error of int8, and the calibration of SFace's packaged activation ranges.

python -m benchmarks.speed.int8
python -m benchmarks.speed.int8 calibrate > src/facespan/inference/optimization/sface_ranges.json
"""

import json
import sys
import time

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.engines import load_engine
from facespan.inference.optimization.embedder_graph import calibrate_embedder_graph
from facespan.inference.preprocessing import Preprocessing
from facespan.media.image.decoding import read_image
from facespan.methods.linalg import normalize_rows

CALIBRATION_PERSON_COUNT = 200  # the first people of LFW, who are excluded from the measurements
_FLOAT_LAYER_COUNT = 8  # in int8, the first convolutions save little time and add most error
_ENROLLED_IMAGE_COUNT = 2


def align_largest_faces(engine, paths):
    """Return the aligned crop of the largest face in each image that has one, by path."""
    crops = {}
    for path in paths:
        image = read_image(path)
        if faces := engine.detect_faces(image):
            crops[path] = engine.embedder.align_face(image, max(faces, key=lambda f: f.box.width))
    return crops


def list_lfw_images():
    """List the first image of each LFW person."""
    return [paths[0] for paths in datasets.list_dataset("lfw").values()]


def calibrate_sface(person_count=CALIBRATION_PERSON_COUNT):
    """Return the content of `sface_ranges.json`, with one line per tensor."""
    engine = load_engine(datasets.get_engine_reference("sface"), precision="float32")
    ranges = calibrate_embedder_graph(
        datasets.get_data_directory() / "models" / datasets.SFACE_FILE,
        Preprocessing("rgb", (0, 0, 0), (1, 1, 1)),
        list(align_largest_faces(engine, list_lfw_images()[:person_count]).values()),
        _FLOAT_LAYER_COUNT,
    )
    entries = (
        f'"{name}":{json.dumps(limits.tolist(), separators=(",", ":"))}'
        for name, limits in ranges.items()
    )
    return "{\n" + ",\n".join(entries) + "\n}"


def load_precisions(name):
    """Load the engine `name` in float32 and in int8."""
    reference = datasets.get_engine_reference(name)
    return [load_engine(reference + suffix, precision="float32") for suffix in ("", "+int8")]


def compare_precisions(engines, crops):
    """Return the embeddings of each engine, and the table cells of their times and cosines."""
    embeddings, seconds = [[], []], [[], []]
    for crop in crops.values():  # the engines alternate, so that other load affects both alike
        for index, engine in enumerate(engines):
            start = time.thread_time()
            embeddings[index].extend(engine.compute_embeddings([crop]))
            seconds[index].append(time.thread_time() - start)
    cosines = np.vecdot(*embeddings)
    return [dict(zip(crops, rows, strict=True)) for rows in embeddings], [
        str(len(crops)),
        *(f"{1000 * np.median(values):.1f}" for values in seconds),
        f"{cosines.mean():.4f}",
        f"{cosines.min():.3f}",
    ]


def identify_profiles(frontals, profiles, threshold):
    """Return the rank-1 rate, and the rates of correct and wrong matches at `threshold`."""
    names = np.unique([path.parent.name for path in frontals])
    means = [np.mean([e for p, e in frontals.items() if p.parent.name == n], axis=0) for n in names]
    scores = np.array([*profiles.values()]) @ normalize_rows(np.array(means)).T
    is_correct = names[scores.argmax(axis=1)] == [path.parent.name for path in profiles]
    is_match = scores.max(axis=1) >= threshold
    rates = is_correct, is_correct & is_match, ~is_correct & is_match
    return [f"{rate.mean():.1%}" for rate in rates]


def benchmark_int8(person_count=250):
    """Return the tables of time and error, and of the identification of CFP's profiles."""
    cfp = list(datasets.list_dataset("cfp").values())[:person_count]
    families = sorted((datasets.get_data_directory() / "data" / "families").glob("*/*.jpg"))
    paths_by_dataset = {
        "LFW": list_lfw_images()[::-1][:person_count],
        "Families": families[:: max(len(families) // person_count, 1)][:person_count],
        "CFP frontal": [path for paths in cfp for path in paths[:_ENROLLED_IMAGE_COUNT]],
        "CFP profile": [path for paths in cfp for path in paths if "profile" in path.name],
    }
    engines = load_precisions("sface")
    crops, embeddings, rows = {}, {}, []
    for name, paths in paths_by_dataset.items():
        crops[name] = align_largest_faces(engines[0], paths)
        embeddings[name], cells = compare_precisions(engines, crops[name])
        rows.append(["SFace", name, *cells])
    _, cells = compare_precisions(load_precisions("mobilefacenet"), crops["LFW"])
    rows.append(["MobileFaceNet", "LFW", *cells])
    frontals, profiles = embeddings["CFP frontal"], embeddings["CFP profile"]
    precisions, threshold = ("float32", "int8"), engines[0].threshold
    identification_rows = [
        [precisions[i], precisions[j], *identify_profiles(frontals[i], profiles[j], threshold)]
        for i, j in ((0, 0), (1, 1), (0, 1))
    ]
    return [
        (["Network", "Data", "Faces", "float32, ms", "int8, ms", "Mean cosine", "Minimum"], rows),
        (["Gallery", "Probes", "Rank 1", "Correct match", "Wrong match"], identification_rows),
    ]


if __name__ == "__main__":
    if sys.argv[1:] == ["calibrate"]:
        print(calibrate_sface())
    else:
        print(*(format_table(*table) for table in benchmark_int8()), sep="\n\n")
