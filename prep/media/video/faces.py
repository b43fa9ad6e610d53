"""Finding faces with YuNet, the network of libfacedetection.

Its authors' package, `yuface`, holds the weights but has wheels for few platforms. Elsewhere OpenCV runs it.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from prep.errors import PrepError

LONGEST_SIDE = 224
"""The most pixels that a picture may have either way."""
_LEAST_CONFIDENCE = 0.5
# As a share of the way from the eyes to the mouth.
_LIPS_BELOW_CORNERS = 0.08
_HUB_MODEL = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")


class Face(NamedTuple):
    confidence: float
    points: np.ndarray
    """x and y of the two eyes, the nose and the two corners of the mouth."""

    def lip_points(self) -> np.ndarray:
        """`points`, with the corners of the mouth moved down to the middle of the lips."""
        drop = self.points[3:].mean(axis=0) - self.points[:2].mean(axis=0)
        return np.concatenate([self.points[:3], self.points[3:] + drop * _LIPS_BELOW_CORNERS])


Detector = Callable[[np.ndarray], list[Face]]
"""Takes contiguous uint8 BGR pixels."""


def choose_runtime(model: str | None) -> str:
    """The package that will run the network. It is part of the cache key."""
    if model is None and find_spec("yuface"):
        return "yuface"
    if find_spec("cv2"):
        return "opencv"
    advice = "Install prep's extra 'faces'" if model is None else "Run: pip install 'opencv-python-headless<5'"
    raise PrepError(f"Finding mouths needs a face detector, which is not installed. {advice}.")


@cache
def load_detector(model: str | None) -> Detector:
    return _yuface() if choose_runtime(model) == "yuface" else _opencv(model or hub_model())


def _yuface() -> Detector:
    from threadpoolctl import threadpool_limits
    from yuface import detect

    threadpool_limits(1, "openmp")

    def find(pixels: np.ndarray) -> list[Face]:
        confidences, _, marks = detect(pixels, _LEAST_CONFIDENCE)
        # yuface wraps coordinates to 8 bits, which loses nothing in a picture of at most LONGEST_SIDE.
        margin = (256 - LONGEST_SIDE) // 2
        points = ((marks + margin) % 256 - margin).reshape(-1, 5, 2) + 0.5
        return [Face(confidence / 100, each) for confidence, each in zip(confidences.tolist(), points, strict=True)]

    return find


def hub_model() -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(*_HUB_MODEL)
    except OSError:
        raise PrepError(
            f"The face model {'/'.join(_HUB_MODEL)} could not be fetched from Hugging Face. "
            "Copy it here and name it with `mouth: {model: FILE}`."
        ) from None


def _opencv(model: str) -> Detector:
    import cv2

    cv2.setNumThreads(1)
    try:
        network = cv2.FaceDetectorYN.create(model, "", (LONGEST_SIDE, LONGEST_SIDE), _LEAST_CONFIDENCE)
    except cv2.error:
        raise PrepError(f"{os.path.basename(model)} is not a YuNet model that OpenCV can load.") from None

    def find(pixels: np.ndarray) -> list[Face]:
        network.setInputSize((pixels.shape[1], pixels.shape[0]))
        found = network.detect(pixels)[1]
        return [] if found is None else [Face(float(row[14]), row[4:14].reshape(5, 2).astype(float)) for row in found]

    return find
