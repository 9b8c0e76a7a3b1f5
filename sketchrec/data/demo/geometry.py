"""A made-up face as curves. Units: the picture's side is 1, and (0, 0) lies between the eyes."""

from dataclasses import dataclass

import numpy as np

# Each trait's middle value and its half-range.
TRAITS = {
    "cheek": (0.19, 0.025), "jaw": (0.135, 0.035), "chin": (0.29, 0.03),
    "eye_x": (0.083, 0.009), "eye_width": (0.038, 0.007), "eye_height": (0.016, 0.005),
    "eye_slant": (0.0, 0.006), "brow_y": (0.047, 0.012), "brow_slant": (0.0, 0.012),
    "brow_weight": (0.008, 0.005), "nose_y": (0.105, 0.013), "nose_width": (0.035, 0.012),
    "mouth_y": (0.18, 0.012), "mouth_width": (0.063, 0.015), "lips": (0.014, 0.007),
    "smile": (0.004, 0.01), "hairline": (0.15, 0.05), "parting": (0.0, 0.12),
    "hair_volume": (0.04, 0.028), "hair_length": (0.14, 0.2), "hair_tone": (0.5, 0.5),
    "glasses": (0.5, 0.5), "beard": (0.5, 0.5),
}  # fmt: skip


@dataclass(frozen=True)
class Geometry:
    """Each curve is (N, 2). Lists hold the left one, then the right."""

    head: np.ndarray
    hair: np.ndarray
    fringe: np.ndarray
    shoulders: np.ndarray
    neck: np.ndarray
    eyes: list[np.ndarray]
    irises: list[np.ndarray]
    brows: list[np.ndarray]
    nose: np.ndarray
    lips: np.ndarray
    mouth: np.ndarray
    glasses: list[np.ndarray]
    beard: list[np.ndarray]
    landmarks: np.ndarray
    hair_tone: float


def ellipse(x: float, y: float, half_width: float, half_height: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 33)
    return np.stack([x + half_width * np.cos(angles), y + half_height * np.sin(angles)], axis=1)


def _loop(*corners: tuple[float, float]) -> np.ndarray:
    """A smooth closed curve, by cutting the polygon's corners three times."""
    points = np.array(corners)
    for _ in range(3):
        ahead = np.roll(points, -1, axis=0)
        points = np.stack([3 * points + ahead, points + 3 * ahead], axis=1).reshape(-1, 2) / 4
    return np.vstack([points, points[:1]])


def _symmetric(*right: tuple[float, float]) -> np.ndarray:
    return _loop(*right, *((-x, y) for x, y in reversed(right)))


def _both(right: np.ndarray) -> list[np.ndarray]:
    return [right * (-1, 1), right]


def build(variation: np.ndarray) -> Geometry:
    """The face whose traits lie at `variation`, each in about [-1, 1], within their ranges."""
    t = {
        name: middle + spread * v
        for (name, (middle, spread)), v in zip(TRAITS.items(), variation, strict=True)
    }
    cheek, jaw, chin, eye_x = t["cheek"], t["jaw"], t["chin"], t["eye_x"]
    outer, length, hairline = cheek + t["hair_volume"], t["hair_length"], -t["hairline"]
    top, across = -0.25 - t["hair_volume"], np.linspace(-1, 1, 15)

    eye = ellipse(eye_x, 0, t["eye_width"], t["eye_height"])
    eye[:, 1] += t["eye_slant"] * (eye[:, 0] - eye_x) / t["eye_width"]
    brow = ellipse(eye_x + 0.004, -t["brow_y"], 0.048, t["brow_weight"])
    along = (brow[:, 0] - eye_x) / 0.048
    brow[:, 1] += t["brow_slant"] * along + 0.008 * along**2
    nose = np.stack([t["nose_width"] * across, t["nose_y"] + 0.014 * (1 - across**4)], axis=1)
    lips = ellipse(0, t["mouth_y"], t["mouth_width"], t["lips"])
    mouth = np.stack([t["mouth_width"] * across, np.full(15, t["mouth_y"])], axis=1)
    for curve in (lips, mouth):
        curve[:, 1] -= t["smile"] * (curve[:, 0] / t["mouth_width"]) ** 2
    beard = _symmetric((0.02, 0.23), (jaw * 0.75, 0.19), (jaw, 0.17), (jaw * 0.5, chin + 0.015))
    return Geometry(
        head=_symmetric((0.12, -0.25), (cheek, -0.1), (cheek, 0.08), (jaw, 0.22), (0.05, chin)),
        hair=_symmetric((0.13, top), (outer, -0.14), (outer, length), (0.12, length + 0.03)),
        fringe=_loop(
            (-cheek, -0.02), (-outer, -0.14), (-0.13, top), (0.13, top), (outer, -0.14),
            (cheek, -0.02), (cheek - 0.03, hairline + 0.04), (t["parting"], hairline - 0.04),
            (0.03 - cheek, hairline + 0.04),
        ),
        shoulders=ellipse(0, 0.62, 0.42, 0.25),
        neck=ellipse(0, 0.28, 0.105, 0.16),
        eyes=_both(eye),
        irises=_both(ellipse(eye_x, 0, 0.016, min(0.016, t["eye_height"]))),
        brows=_both(brow),
        nose=nose,
        lips=lips,
        mouth=mouth,
        glasses=_both(ellipse(eye_x, 0.005, 0.062, 0.04)) if t["glasses"] > 0.8 else [],
        beard=[beard] if t["beard"] > 0.75 else [],
        landmarks=np.array([(-eye_x, 0), (eye_x, 0), (0, t["nose_y"]), mouth[0], mouth[-1]]),
        hair_tone=float(np.clip(t["hair_tone"], 0, 1)),
    )  # fmt: skip
