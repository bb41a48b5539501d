"""The baseline for `relage predict`: the detector and the bare backbone, one image at a time.

python benchmarks/plain_predict.py MODEL_DIRECTORY IMAGE_DIRECTORY DEVICE
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import load_file

DETECTION_SIDE = 320
TEMPLATE = np.array([(85, 107), (139, 107), (112, 141), (88, 163), (136, 163)], np.float32)


@torch.inference_mode()
def main(model: Path, image_directory: Path, device: str) -> None:
    name = json.loads((model / "model.json").read_text())["spec"]["architecture"]["name"]
    with torch.device("meta"):
        network = timm.create_model(name, num_classes=0).eval()
    state = load_file(model / "backbone.safetensors", device)
    state = {key.removeprefix("tapped.network."): value for key, value in state.items()}
    network.load_state_dict(state, assign=True)
    detector = None
    if (weights := load_file(model / "weights.safetensors").get("detector")) is not None:
        no_config = np.empty(0, np.uint8)
        detector = cv2.FaceDetectorYN.create("onnx", weights.numpy(), no_config, (32, 32), 0.6)
    for path in sorted(image_directory.iterdir()):
        if (image := cv2.imread(str(path))) is not None:
            for crop in _align_faces(image, detector):
                pixels = torch.from_numpy(crop).to(device).permute(2, 0, 1).flip(0) / 64 - 2
                print(path.name, float(network(pixels[None]).mean()))


def _align_faces(image: np.ndarray, detector: cv2.FaceDetectorYN | None) -> list[np.ndarray]:
    if detector is None:
        return [cv2.resize(image, (224, 224))]
    scale = DETECTION_SIDE / max(image.shape)
    small = cv2.resize(image, None, fx=scale, fy=scale)
    detector.setInputSize((small.shape[1], small.shape[0]))
    _, rows = detector.detect(small)
    landmarks = [] if rows is None else rows[:, 4:14].reshape(-1, 5, 2) / scale
    matrices = [cv2.estimateAffinePartial2D(points, TEMPLATE)[0] for points in landmarks]
    return [cv2.warpAffine(image, matrix, (224, 224)) for matrix in matrices]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
