"""Run enrollment or identification with another library, using one process per core.

This script does not import facespan, so that each library can have its own environment:
    python peer.py LIBRARY MODELS enroll|identify|decode DIRECTORY GALLERY.npz [OPTIONS]
"""

import argparse
import json
import os
from functools import cache
from multiprocessing import get_context
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

WORKER_COUNT = len(os.sched_getaffinity(0))
DETECTOR_FILE, EMBEDDER_FILE = (
    "face_detection_yunet_2023mar.onnx",
    "face_recognition_sface_2021dec.onnx",
)


class OpenCV:
    def __init__(self, options):
        import cv2

        cv2.setNumThreads(1)
        self.cv2, self.reduction, models_directory = cv2, options.reduction, options.models
        self.read_flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{self.reduction}", cv2.IMREAD_COLOR)
        self.detector = cv2.FaceDetectorYN.create(
            f"{models_directory}/{DETECTOR_FILE}", "", (320, 320), options.threshold
        )
        self.recognizer = cv2.FaceRecognizerSF.create(f"{models_directory}/{EMBEDDER_FILE}", "")

    def process_image(self, path):
        return self.process_frame(self.cv2.imread(path, self.read_flag))

    def process_frame(self, bgr):
        """Return the box and the embedding of each face."""
        self.detector.setInputSize(bgr.shape[1::-1])
        faces = self.detector.detect(bgr)[1]
        return [
            (
                face[:4] * self.reduction,
                self.recognizer.feature(self.recognizer.alignCrop(bgr, face))[0].copy(),
            )
            for face in ([] if faces is None else faces)
        ]


class Deepface:
    """deepface with YuNet and SFace, its fastest models, on ONNX Runtime, its fastest backend."""

    def __init__(self, options):
        os.environ["DEEPFACE_HOME"] = str(Path(options.models).parents[1])
        os.environ["DEEPFACE_BACKEND_ENGINE"] = "onnx"
        import cv2
        import onnxruntime
        from deepface import DeepFace

        def create_session_options(create_default=onnxruntime.SessionOptions):
            (session_options := create_default()).intra_op_num_threads = 1
            return session_options

        # deepface has no setting for this, and a thread per core in each process would slow it.
        onnxruntime.SessionOptions = create_session_options
        cv2.setNumThreads(1)
        self.represent = DeepFace.represent

    def process_image(self, path):
        faces = self.represent(path, "SFace", enforce_detection=False, detector_backend="yunet")
        return [
            ([face["facial_area"][key] for key in "xywh"], face["embedding"])
            for face in faces
            if face["face_confidence"]  # without a detection, it embeds the whole image
        ]


class FaceRecognition:
    def __init__(self, _):
        import face_recognition

        self.api = face_recognition

    def process_image(self, path):
        boxes = self.api.face_locations(image := self.api.load_image_file(path))
        embeddings = self.api.face_encodings(image, boxes)
        return [
            ((left, top, right - left, bottom - top), embedding)
            for (top, right, bottom, left), embedding in zip(boxes, embeddings, strict=True)
        ]


class Heif:
    """Only decodes, as a lower bound."""

    def __init__(self, _):
        import pillow_heif

        pillow_heif.options.DECODE_THREADS = 1
        self.open_heif = pillow_heif.open_heif

    def process_image(self, path):
        self.open_heif(path)[0].load()
        return []


LIBRARIES = {
    "opencv": OpenCV,
    "deepface": Deepface,
    "face_recognition": FaceRecognition,
    "heif": Heif,
}


@cache
def parse_options():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("library", "models", "command", "directory", "gallery"):
        parser.add_argument(name)
    parser.add_argument("--reduction", type=int, default=1, choices=(1, 2, 4, 8))
    parser.add_argument("--threshold", type=float, default=0.9)
    return parser.parse_args()


@cache
def load_library():
    return LIBRARIES[parse_options().library](parse_options())


def compute_embeddings(path):
    """Return the path, its boxes and its L2-normalized embeddings, by descending face width."""
    faces = sorted(load_library().process_image(path), key=lambda face: -face[0][2])
    embeddings = np.array([embedding for _, embedding in faces], np.float32).reshape(-1, 128)
    boxes = [[round(float(value)) for value in box] for box, _ in faces]
    return path, boxes, embeddings / np.linalg.norm(embeddings, axis=1)[:, None]


def main():
    options = parse_options()
    files = sorted(str(path) for path in Path(options.directory).rglob("*.*"))
    with get_context("fork").Pool(WORKER_COUNT) as pool:
        results = pool.imap(compute_embeddings, files, max(min(len(files) // 100, 16), 1))
        if options.command == "enroll":
            people = {Path(file).parent.name: faces[0] for file, boxes, faces in results if boxes}
            np.savez(options.gallery, names=[*people], embeddings=[*people.values()])
        elif options.command == "identify":
            with np.load(options.gallery) as stored:
                names, references = stored["names"], stored["embeddings"]
            for file, boxes, embeddings in results:
                nearest = names[(embeddings @ references.T).argmax(axis=1)]
                for box, name in zip(boxes, nearest, strict=True):
                    print(json.dumps({"file": file, "nearest": name, "box": box}))
        else:
            list(results)
        pool.close()  # joining adds the CPU time of the workers to that of this process
        pool.join()


if __name__ == "__main__":
    main()
