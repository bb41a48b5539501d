"""The YuNet network: its weights, and one forward pass with its outputs decoded."""

import os
from pathlib import Path

import cv2
import numpy as np
import onnx

from relage.errors import RelageError, summarize_error
from relage.onnx_session import create_session

HUB_REPOSITORY, HUB_FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
MIN_SCORE, NMS_IOU = 0.6, 0.3
STRIDES = (8, 16, 32)  # pixels; an input's sides are multiples of the last
OUTPUTS = [f"{kind}_{stride}" for stride in STRIDES for kind in ("cls", "obj", "bbox", "kps")]


def fetch_detector_weights() -> bytes:
    """Return the ONNX file that RELAGE_DETECTOR names, or else download it from the hub."""
    if configured_path := os.environ.get("RELAGE_DETECTOR"):
        path = Path(configured_path).expanduser()
        if not path.is_file():
            raise RelageError(
                f"RELAGE_DETECTOR names {path}, which is not a file. "
                "Set it to a YuNet .onnx file, or unset it to download one."
            )
        return path.read_bytes()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_REPOSITORY, HUB_FILE)).read_bytes()
    except Exception as error:
        raise RelageError(
            f"The face detector could not be downloaded ({summarize_error(error)}). Get {HUB_FILE} "
            f"from huggingface.co/{HUB_REPOSITORY} and set RELAGE_DETECTOR to its path."
        ) from error


class YuNet:
    """A thread-safe network, from the content of its ONNX file."""

    def __init__(self, weights: bytes) -> None:
        try:
            model = onnx.load_from_string(weights)
            *_, height, width = model.graph.input[0].type.tensor_type.shape.dim
            height.dim_param, width.dim_param = "height", "width"  # the file fixes them at 640
            model.graph.ClearField("value_info")
            for output in model.graph.output:
                output.type.tensor_type.ClearField("shape")
            self._session = create_session(model.SerializeToString(), thread_count=1)
            self(np.zeros((STRIDES[-1], STRIDES[-1], 3), np.uint8))
        except Exception as error:  # protobuf and ONNX Runtime have no common base class
            raise RelageError(
                f"The face detector is not a YuNet model. Set RELAGE_DETECTOR to {HUB_FILE}."
            ) from error

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return [faces, 15]: left, top, width, height, five (x, y) landmarks and the score."""
        bgr = image.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
        outputs = iter(self._session.run(OUTPUTS, {"input": bgr}))
        levels = []
        for stride in STRIDES:
            classes, objectness, boxes, landmarks = (next(outputs)[0] for _ in range(4))
            scores = np.sqrt(classes * objectness)
            (cells,) = np.nonzero(scores[:, 0] >= MIN_SCORE)
            origins = np.stack(np.divmod(cells, image.shape[1] // stride)[::-1], axis=1)
            sizes = np.exp(boxes[cells, 2:])
            corners = origins + boxes[cells, :2] - sizes / 2
            geometry = np.hstack([corners, sizes, np.tile(origins, 5) + landmarks[cells]])
            levels.append(np.hstack([stride * geometry, scores[cells]]))
        rows = np.concatenate(levels)
        indices = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), MIN_SCORE, NMS_IOU)
        return rows[list(indices)]
