"""The first stage of the pipeline: one image to face observations."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

from facespan.analysis import panorama
from facespan.analysis.box_landmarks import BoxInput, locate_faces
from facespan.analysis.crops import MAX_CROP_FACE_SIZE, crop_face
from facespan.analysis.quality import assess_quality
from facespan.analysis.resolution import (
    MIN_EMBEDDED_SIZE,
    map_to_original,
    select_face_pixels,
    select_reduction,
)
from facespan.array_types import RGBImage
from facespan.concurrency import parallel_map
from facespan.engines.engine import Engine
from facespan.engines.settings import EngineSettings, PathLike
from facespan.errors import LimitError, MediaError, UsageError, prefix_error
from facespan.inference.model_files import DownloadCallback
from facespan.media.image.decoding import (
    ImageInput,
    ReducedPageDecoder,
    list_reduced_pages,
    read_image,
)
from facespan.media.image.reduced_image import ReducedImage
from facespan.media.limits import MAX_FACES
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import is_single_input
from facespan.media.sources.source import Input, Source
from facespan.memory_errors import translate_memory_errors
from facespan.records import AnalyzedFace, Box, FaceDetection
from facespan.templates import FaceObservation


@dataclass(frozen=True, init=False)
class FaceAnalyzer:
    """Detect, embed and assess the faces of images. It needs no gallery, and threads may share it.

    Parameters
    ----------
    engine : str, path-like or Engine, optional
        `sface`, `classic`, an engine file or `Gallery.engine`. Defaults to `FACESPAN_ENGINE`, then
        `sface`.
    cropped : bool, default False
        Treat each still image as one face, and only estimate its landmarks.
    min_face_size : int, default 0
        Omit detections whose box has a shorter side than this, in pixels. It also sets the scales
        that are searched, so a large value saves time, and a small value finds isolated small faces
        in a large image.
    models : str or path-like, optional
        A directory of model files. Defaults to `FACESPAN_MODELS`.
    provider : str, optional
        The ONNX Runtime execution provider. Defaults to `FACESPAN_PROVIDER`.
    download : callable, optional
        Called during a model download with the file name, the received and the total byte count.
    include_crops : bool, default False
        Attach a JPEG crop to each result of `embed_faces`, as enrollment requires.
    include_aligned_faces : bool, default False
        Attach the embedder's input to each result of `embed_faces`.

    Raises
    ------
    EngineError
        If the engine cannot be loaded.
    UsageError
        If `min_face_size` is negative or not a number.
    """

    engine: Engine
    cropped: bool
    min_face_size: int
    include_crops: bool
    include_aligned_faces: bool

    def __init__(
        self,
        engine: PathLike | Engine | None = None,
        cropped: bool = False,
        *,
        min_face_size: int = 0,
        models: PathLike | None = None,
        provider: str | None = None,
        download: DownloadCallback | None = None,
        include_crops: bool = False,
        include_aligned_faces: bool = False,
    ) -> None:
        if not (isinstance(min_face_size, Real) and min_face_size >= 0):
            raise UsageError(f"min_face_size must be a number of at least 0, got {min_face_size!r}")
        vars(self).update(  # a frozen dataclass forbids assignment
            engine=EngineSettings(engine, models, provider, download).load_engine(),
            cropped=cropped,
            min_face_size=min_face_size,
            include_crops=include_crops,
            include_aligned_faces=include_aligned_faces,
        )

    def detect_faces(
        self, image: Input, *, channel_order: ChannelOrder = "rgb"
    ) -> list[FaceDetection]:
        """Detect faces without computing their embeddings.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            A still image. Only the first page of a multi-page image is searched.
        channel_order : {"rgb", "bgr"}, default "rgb"
            The order of the color channels of an array. OpenCV uses "bgr".

        Returns
        -------
        list of FaceDetection
            The faces from left to right.

        Raises
        ------
        MediaError
            If `image` is unreadable, is a video or has too many faces.
        UsageError
            If `image` has an unsupported type, or `channel_order` is invalid.
        """
        content = _get_still_content(Source.from_input(image, 0, channel_order))
        page = self.list_pages(content)[0]()
        return [replace(face, box=_get_reported_box(page, face)) for face in self.search_page(page)]

    @translate_memory_errors()
    def analyze_image(
        self,
        image: Input | Source,
        *,
        boxes: Iterable[BoxInput] | None = None,
        channel_order: ChannelOrder = "rgb",
    ) -> list[AnalyzedFace]:
        """Detect the faces of an image, and compute their quality and embeddings.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image or ndarray
            A still image.
        boxes : iterable of (x, y, width, height) or FaceDetection, optional
            Faces from another detector, in pixels of the upright first page. They replace
            detection, and `min_face_size` does not apply. Landmarks are estimated for a plain box;
            if no face is found in it, they are default positions and `confidence` is 0.
        channel_order : {"rgb", "bgr"}, default "rgb"
            The order of the color channels of an array. OpenCV uses "bgr".

        Returns
        -------
        list of AnalyzedFace
            The faces of each page from left to right, or one face for each of `boxes`, in order.

        Raises
        ------
        MediaError
            If `image` is unreadable, is a video or has too many faces.
        UsageError
            If `image` has an unsupported type, or `channel_order` or a box is invalid.
        """
        content = _get_still_content(Source.from_input(image, 0, channel_order))
        pages = self.list_pages(content)
        image_id, results = os.urandom(16).hex(), []
        for number, decode_page in enumerate(pages if boxes is None else pages[:1], 1):
            if boxes is None:
                page = decode_page()
                located = [(_get_reported_box(page, face), face) for face in self.search_page(page)]
            else:
                page = ReducedImage.from_pixels(read_image(content))
                located = locate_faces(self.engine.detector, page.pixels, boxes)
            pairs = _select_pixels(page, [face for _, face in located], MIN_EMBEDDED_SIZE)
            crops, observations = self._align_and_embed(pairs)
            results += [
                AnalyzedFace(
                    box,
                    face.landmarks,
                    face.confidence,
                    observation.quality.overall,
                    observation.embedding,
                    crop,
                    number if len(pages) > 1 else None,
                    image_id,
                    self.engine.identity,
                )
                for (box, face), crop, observation in zip(located, crops, observations, strict=True)
            ]
        return results

    def analyze_images(
        self,
        images: Iterable[Input | Source],
        *,
        channel_order: ChannelOrder = "rgb",
        on_error: Callable[[int, MediaError], None] | None = None,
    ) -> list[list[AnalyzedFace]]:
        """Run `analyze_image` on many images, on one thread per core.

        Parameters
        ----------
        images : iterable of images
            Still images, or an array of shape (n, height, width, 3).
        channel_order : {"rgb", "bgr"}, default "rgb"
            The order of the color channels of an array. OpenCV uses "bgr".
        on_error : callable, optional
            Called with the index and the error of each unreadable image, whose result is then
            empty. By default the error is raised.

        Returns
        -------
        list of list of AnalyzedFace
            The faces of each image, in order.

        Raises
        ------
        MediaError
            If an image is unreadable and `on_error` is None.
        UsageError
            If `images` is a single image or has an unsupported type, or `channel_order` is invalid.
        """
        if is_single_input(images):
            raise UsageError("images must be a list of images; for one image, call analyze_image")

        def analyze_source(source: Source) -> list[AnalyzedFace] | MediaError:
            try:
                return self.analyze_image(source)
            except MediaError as error:
                return error

        sources = (Source.from_input(image, 0, channel_order).copy_pixels() for image in images)
        results: list[list[AnalyzedFace]] = []
        for index, result in enumerate(parallel_map(analyze_source, sources)):
            if isinstance(result, MediaError):
                if on_error is None:
                    raise prefix_error(result, f"images[{index}]")
                on_error(index, result)
            results.append([] if isinstance(result, MediaError) else result)
        return results

    def list_pages(self, content: ImageInput) -> list[ReducedPageDecoder]:
        """List decoders for the pages of an image, at the resolution that `search_page` needs."""
        get_reduction = partial(select_reduction, min_face_size=self.min_face_size)
        return list_reduced_pages(content, get_reduction)

    @translate_memory_errors()
    def search_page(self, page: ReducedImage) -> list[FaceDetection]:
        """Detect the faces of a decoded page, from left to right, in pixels of the original.

        The box of a face on the seam of a 360-degree photo extends past an edge.
        """
        faces = self._detect_in_page(page)
        if not self.cropped and panorama.has_seam(page.pixels):
            wrapped_faces = [
                panorama.move_face(face, box.x)
                for face in self._detect_in_page(panorama.center_seam(page))
                if (box := panorama.wrap_box(page, face.box))
            ]
            boxes, width = [face.box for face in wrapped_faces], page.size[0]
            faces = [face for face in faces if not panorama.is_partial_face(face.box, boxes, width)]
            faces += wrapped_faces
        faces = [face for face in faces if min(face.box[2:]) >= self.min_face_size]
        if len(faces) > MAX_FACES:
            raise LimitError(f"face count {len(faces)} exceeds the limit of {MAX_FACES}")
        return sorted(faces, key=lambda face: face.box)

    @translate_memory_errors()
    def embed_pages(
        self, pages: Sequence[tuple[ReducedImage, Sequence[FaceDetection]]], is_reference: bool
    ) -> list[FaceObservation]:
        """Embed the results of `search_page`. A reference gets all the pixels that a crop holds."""
        min_size = MAX_CROP_FACE_SIZE if is_reference else MIN_EMBEDDED_SIZE
        pairs = [pair for page in pages for pair in _select_pixels(*page, min_size)]
        boxes = [_get_reported_box(page, face) for page, faces in pages for face in faces]
        sizes = [min(face.box[2:]) for _, faces in pages for face in faces]
        return [
            replace(observation, box=box, quality=replace(observation.quality, size=size))
            for box, size, observation in zip(boxes, sizes, self.embed_faces(pairs), strict=True)
        ]

    def embed_faces(
        self, faces: Sequence[tuple[RGBImage, FaceDetection]], timestamp: float | None = None
    ) -> list[FaceObservation]:
        """Embed and assess each (image, detection). `timestamp` is a video frame's, in seconds."""
        return self._align_and_embed(faces, timestamp)[1]

    def _detect_in_page(self, page: ReducedImage) -> list[FaceDetection]:
        detector = self.engine.detector
        if self.cropped:
            faces = [detector.estimate_landmarks(page.pixels)]
        else:
            faces = detector.detect_faces(
                page.pixels, min_face_size=self.min_face_size, reduction=page.reduction
            )
        return [map_to_original(page, face) for face in faces]

    def _align_and_embed(
        self, faces: Sequence[tuple[RGBImage, FaceDetection]], timestamp: float | None = None
    ) -> tuple[list[RGBImage], list[FaceObservation]]:
        if not faces:
            return [], []
        aligned_faces = [self.engine.embedder.align_face(image, face) for image, face in faces]
        embeddings, observations = self.engine.compute_embeddings(aligned_faces), []
        for (image, face), aligned, embedding in zip(faces, aligned_faces, embeddings, strict=True):
            quality = assess_quality(image, face, aligned)
            crop = crop_face(image, face) if self.include_crops else None
            pixels = aligned if self.include_aligned_faces else None
            observations.append(
                FaceObservation(face.box, embedding, quality, timestamp, crop, pixels)
            )
        return aligned_faces, observations


def _get_reported_box(page: ReducedImage, face: FaceDetection) -> Box:
    return panorama.split_box(face.box, page.size[0])[0]


def _select_pixels(
    page: ReducedImage, faces: Sequence[FaceDetection], min_size: int
) -> list[tuple[RGBImage, FaceDetection]]:
    """Apply `select_face_pixels`, with both parts of each face on a seam joined."""
    width, seam_x = page.size[0], panorama.get_seam_x(page)
    inner_faces = [face for face in faces if not panorama.is_wrapped(face.box, width)]
    pairs = dict(zip(inner_faces, select_face_pixels(page, inner_faces, min_size), strict=True))
    if wrapped_faces := [face for face in faces if face not in pairs]:
        moved = [panorama.move_face(face, (face.box.x + seam_x) % width) for face in wrapped_faces]
        joined = select_face_pixels(panorama.center_seam(page), moved, min_size)
        pairs.update(zip(wrapped_faces, joined, strict=True))
    return [pairs[face] for face in faces]


def _get_still_content(source: Source) -> ImageInput:
    if isinstance(source.content, str) or source.detect_kind() != "image":
        raise MediaError("expected a still image, got a video or stream; pass its frames as arrays")
    return source.content
