"""python peer_index.py PEER FOLDER PROCESSES [MODEL...]: another library's detect-and-embed.

Prints the seconds, the faces embedded and the peak memory. It runs in the peer's own environment,
so it imports nothing of this project. Each peer embeds only a photo's largest face.
"""

import functools
import importlib.util
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

Embed = Callable[[Path], object]  # gives None if it finds no face


def dlib_embedder() -> Embed:
    """As the package face_recognition calls dlib."""
    import dlib
    import numpy as np
    from PIL import Image

    package = importlib.util.find_spec("face_recognition_models")
    assert package and package.origin, "pip install face_recognition_models"
    models = Path(package.origin).parent / "models"
    detector = dlib.get_frontal_face_detector()
    landmarks = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(
        str(models / "dlib_face_recognition_resnet_model_v1.dat")
    )

    def embed(photo: Path) -> object:
        image = np.array(Image.open(photo).convert("RGB"))
        if not (boxes := detector(image, 1)):
            return None
        largest = max(boxes, key=dlib.rectangle.area)
        return network.compute_face_descriptor(image, landmarks(image, largest))

    return embed


def opencv_embedder(yunet: str, sface: str) -> Embed:
    import cv2

    cv2.setNumThreads(1)
    detector = cv2.FaceDetectorYN.create(yunet, "", (320, 320))
    network = cv2.FaceRecognizerSF.create(sface, "")

    def embed(photo: Path) -> object:
        image = cv2.imread(str(photo))
        detector.setInputSize(image.shape[1::-1])
        if (faces := detector.detect(image)[1]) is None:
            return None
        largest = max(faces, key=lambda face: face[2] * face[3])
        return network.feature(network.alignCrop(image, largest))

    return embed


def embed_all(peer: str, models: list[str], photos: list[Path]) -> tuple[float, int, int]:
    embed = dlib_embedder() if peer == "dlib" else opencv_embedder(*models)
    embed(photos[0])  # as on our side, loading is not timed
    start = time.perf_counter()
    found = sum(embed(photo) is not None for photo in photos)
    return time.perf_counter() - start, found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    _, peer, folder, count, *models = sys.argv
    photos, processes = sorted(Path(folder).iterdir()), int(count)
    with multiprocessing.Pool(processes) as pool:
        parts = [photos[i::processes] for i in range(processes)]
        shares = pool.map(functools.partial(embed_all, peer, models), parts, chunksize=1)
    seconds, found, memory = zip(*shares, strict=True)
    print(max(seconds), sum(found), sum(memory) * (1 if sys.platform == "darwin" else 1024))
