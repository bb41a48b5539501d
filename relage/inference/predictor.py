"""Age estimates for the faces in images and videos."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Literal

import numpy as np

from relage.constants import DEFAULT_FPS
from relage.devices import Accelerator, RequestedPrecision
from relage.errors import RelageError
from relage.faces.crop import Box, Crop, Cropper
from relage.faces.decode import ImageDecodeError, ImageSource, decode_image
from relage.faces.detect import Detector
from relage.faces.video import VideoReader, check_sampling, is_video
from relage.inference.backend import Backend, load_backend
from relage.inference.estimator import Estimator, PendingFace
from relage.inference.inputs import Images, iter_images_with_boxes
from relage.inference.prediction import FacePrediction
from relage.inference.references import Reference, References, parse_references
from relage.inference.serialization import SavedModel
from relage.inference.spec import Columns
from relage.inference.video import FrameCallback, iter_video_predictions
from relage.threads import map_in_threads

type _Input = tuple[int, tuple[ImageSource, list[Box] | None]]  # with its index and its boxes
type _PersonLookup = Callable[[str | None], Columns | None]  # by path


class Predictor:
    """A loaded model with its face detector. Threads may share one, and run at the same time.

    Attributes:
        level: The intervals' target coverage, or None if the model has no interval.
        age_range: The lowest and highest supported age in years, or None if it is unknown.
    """

    def __init__(self, saved: SavedModel, backend: Backend, detect: bool = True) -> None:
        self.level, self.age_range = saved.spec.level, saved.spec.age_range
        weights = saved.read_detector_weights()
        self.estimator = Estimator(saved, backend, is_aligned=weights is not None)
        detector = Detector(weights) if weights and detect else None
        self.cropper = Cropper(saved.spec.architecture.size, detector)

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        device: Accelerator | Literal["auto"] = "auto",
        precision: RequestedPrecision = "auto",
        detect: bool = True,
        trust_code: bool = False,
        batch_size: int | None = None,
    ) -> Predictor:
        """Load a model.

        Args:
            run: A run directory or its `model/`, or else "pretrained" or "pretrained-small".
            device: "auto" selects a GPU if there is one.
            precision: Of the backbone. "auto" selects the fastest that is known to be accurate.
            detect: With False, every image is taken as an aligned crop.
            trust_code: Whether the model may import code from outside relage.
            batch_size: Faces per batch. None suits the device.
        """
        if batch_size is not None and batch_size < 1:
            raise RelageError(f"batch_size must be at least 1, got {batch_size}.")
        saved = SavedModel.open(run, trust_code)
        backend = load_backend(saved, device, precision)
        backend.batch_size = batch_size or backend.batch_size
        return cls(saved, backend, detect)

    def predict(
        self,
        photos: Images,
        *,
        boxes: Iterable[Any] | None = None,
        references: References | None = None,
        details: bool = False,
        fps: float = DEFAULT_FPS,
        duration: float | None = None,
    ) -> list[FacePrediction]:
        """Return a prediction for every face, in the order of the inputs.

        Args:
            photos: A path, directory, bytes, PIL image or RGB uint8 array, or an iterable of them.
                A path may also name a video file, or a camera such as /dev/video0.
            boxes: Face boxes from another detector, as (left, top, right, bottom) in pixels. For
                one image, a list of boxes. For an iterable, one such list per image, or None to
                detect that image's faces. Each box gets one prediction.
            references: Images of the person in `photos`, as a list of (image, age). For several
                people, a mapping from the path of an image to its list. They apply only to an
                image with one face.
            details: Also return `embedding`, `reference_ages` and `reference_weights`.
            fps: The number of frames to estimate per second of a video, at most.
            duration: The seconds to read of each video. None reads a camera until Ctrl-C.
        """
        predictions = self.stream(
            photos, boxes=boxes, references=references, details=details, fps=fps, duration=duration
        )
        return list(predictions)

    def stream(
        self,
        photos: Images,
        *,
        boxes: Iterable[Any] | None = None,
        references: References | None = None,
        details: bool = False,
        fps: float = DEFAULT_FPS,
        duration: float | None = None,
        on_frame: FrameCallback | None = None,
    ) -> Iterator[FacePrediction]:
        """Like `predict`, but yield the predictions, with a few batches in memory at a time.

        Args:
            on_frame: Called with each sampled frame's pixels, its predictions and the frame rate.
        """
        check_sampling(fps, duration)
        find_person = self._encode_references(references)  # now, so that errors come first
        estimate_faces = partial(self.estimator.estimate_faces, details=details)

        def stream_images(inputs: Iterable[_Input]) -> Iterator[FacePrediction]:
            faces = map_in_threads(partial(self._find_in_image, find_person), inputs)
            return (face.prediction for face in estimate_faces(chain.from_iterable(faces)))

        def stream_videos(inputs: Iterable[_Input]) -> Iterator[FacePrediction]:
            find_faces = partial(self._find_faces, find_person, is_upright=True)
            for index, (path, video_boxes) in inputs:
                if video_boxes is not None:
                    raise RelageError(f"boxes must be None for the video {path!r}.")
                reader = VideoReader(os.fspath(path), fps, duration)  # type: ignore[arg-type]
                yield from iter_video_predictions(
                    reader, index, find_faces, estimate_faces, on_frame
                )

        all_inputs = enumerate(iter_images_with_boxes(photos, boxes))
        return chain.from_iterable(
            stream_videos(inputs) if are_videos else stream_images(inputs)
            for are_videos, inputs in groupby(all_inputs, lambda each: is_video(each[1][0]))
        )

    def crops(self, photo: ImageSource) -> list[np.ndarray]:
        """Return one image's aligned faces as [size, size, 3] uint8, the ONNX model's input."""
        return [crop.pixels for crop in self.cropper(decode_image(photo))]

    def _find_in_image(self, find_person: _PersonLookup, item: _Input) -> list[PendingFace]:
        index, (source, boxes) = item
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        template = FacePrediction(index, path, "no_face")
        try:
            image = decode_image(source)
        except ImageDecodeError as error:
            return [PendingFace(replace(template, status="unreadable", problem=str(error)))]
        return self._find_faces(find_person, template, image, boxes)

    def _find_faces(
        self,
        find_person: _PersonLookup,
        template: FacePrediction,
        image: np.ndarray,
        boxes: list[Box] | None = None,
        is_upright: bool = False,
    ) -> list[PendingFace]:
        crops: list[tuple[Box, Crop | None]] = (
            [(crop.box, crop) for crop in self.cropper(image, is_upright=is_upright)]
            if boxes is None
            else [(box, self.cropper.align_in_box(image, box)) for box in boxes]
        )
        faces = [
            PendingFace(replace(template, face=index, box=box), crop)
            for index, (box, crop) in enumerate(crops)
        ] or [PendingFace(template)]
        person = find_person(template.path)
        return _attach_person(faces, person) if person else faces

    def _encode_references(self, references: References | None) -> _PersonLookup:
        people, encoded = parse_references(references), []
        faces = map_in_threads(self._crop_reference, chain.from_iterable(people.references))
        estimated = self.estimator.estimate_faces(faces)
        for person in people.references:
            rows = [face.outputs for face in islice(estimated, len(person))]
            columns = {n: np.stack([row[n] for row in rows]) for n in ("estimate", "descriptors")}
            encoded.append(columns | {"age": np.array([each.age for each in person], np.float32)})
        return lambda path: None if (index := people.find_index(path)) is None else encoded[index]

    def _crop_reference(self, reference: Reference) -> PendingFace:
        try:
            crops = self.cropper(decode_image(reference.image))
        except ImageDecodeError as error:
            raise RelageError(f"The reference {reference.name} is unreadable: {error}.") from error
        if len(crops) != 1:
            problem = f"{len(crops)} faces. Crop it to the person" if crops else "no face"
            raise RelageError(f"The reference {reference.name} has {problem}.")
        return PendingFace(FacePrediction(0, None, "ok"), crops[0])


def _attach_person(faces: list[PendingFace], person: Columns) -> list[PendingFace]:
    """relage does not recognize people, so it can't tell which of several faces is the person."""
    if len(faces) > 1:
        problem = f"references not used, because the image has {len(faces)} faces"
        return [
            face._replace(prediction=replace(face.prediction, problem=problem)) for face in faces
        ]
    prediction, crop, _ = faces[0]
    reference_count = len(person["age"]) if crop else 0
    return [PendingFace(replace(prediction, reference_count=reference_count), crop, person)]
