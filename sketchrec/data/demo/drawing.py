"""Paint a made-up face as a shaded colour portrait, or draw it in pencil."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sketchrec.data.demo.geometry import Geometry, ellipse

SIZE = 160
OVERSAMPLING = 2


class Canvas:
    """A picture in which the head has a slightly random place, size and tilt."""

    def __init__(self, rng: np.random.Generator, background: Any) -> None:
        self.rng = rng
        self.image = Image.new("RGB", (SIZE * OVERSAMPLING,) * 2, _colour(background))
        self.pen = ImageDraw.Draw(self.image)
        self.origin = complex(0.5, 0.44) + complex(*rng.uniform(-0.03, 0.03, 2))
        self.pose = rng.uniform(0.95, 1.1) * np.exp(1j * rng.uniform(-0.1, 0.1))

    def pixels(self, curve: np.ndarray, scale: int = OVERSAMPLING) -> list[tuple[float, float]]:
        placed = (self.origin + self.pose * (curve[:, 0] + 1j * curve[:, 1])) * SIZE * scale
        return [(float(point.real), float(point.imag)) for point in placed]

    def fill(self, curve: np.ndarray, colour: Any) -> None:
        self.pen.polygon(self.pixels(curve), _colour(colour))

    def line(self, curve: np.ndarray, colour: Any, width: int = 2) -> None:
        self.pen.line(self.pixels(curve), _colour(colour), width)

    def shade(self, curves: list[np.ndarray], colour: Any, blur: float, opacity: float) -> None:
        mask = Image.new("L", self.image.size)
        for curve in curves:
            ImageDraw.Draw(mask).polygon(self.pixels(curve), round(255 * opacity))
        self.image.paste(_colour(colour), mask=mask.filter(ImageFilter.BoxBlur(blur)))

    def stroke(self, curve: np.ndarray) -> None:
        """Two passes of an unsteady pencil."""
        for tone in (130, 50):
            drift = self.rng.normal(0, 0.0007, curve.shape).cumsum(axis=0)
            self.line(curve + drift - drift.mean(axis=0), tone + self.rng.uniform(-20, 20))

    def hatch(self, curve: np.ndarray, density: float) -> None:
        strokes = Image.new("L", self.image.size, 250)
        side = strokes.width
        for x in self.rng.uniform(-side / 3, side, round(density * side)):
            slant = self.rng.uniform(0.2, 0.4) * side
            ImageDraw.Draw(strokes).line((x, 0, x + slant, side), int(self.rng.integers(20, 140)))
        mask = Image.new("1", self.image.size)
        ImageDraw.Draw(mask).polygon(self.pixels(curve), 1)
        self.image.paste(strokes, mask=mask)


def _colour(value: Any) -> tuple[int, ...]:
    return tuple(int(v) for v in np.clip(np.broadcast_to(value, 3), 0, 255))


def paint_portrait(face: Geometry, rng: np.random.Generator) -> Canvas:
    canvas = Canvas(rng, rng.uniform(110, 200) + rng.uniform(-25, 25, 3))
    skin = np.array([238, 190, 160]) * rng.uniform(0.6, 1) + rng.uniform(-6, 6, 3)
    hair = np.array([170, 125, 70]) * (1.08 - face.hair_tone)
    light = rng.choice([-1, 1])
    canvas.fill(face.hair, hair * 0.85)
    canvas.fill(face.shoulders, rng.uniform(30, 180, 3))
    canvas.fill(face.neck, skin * 0.72)
    canvas.fill(face.head, skin * 0.82)
    canvas.shade([face.head * 0.85 + (0.012 * light, 0)], skin, 10, 1)
    sockets = [ellipse(x, y - 0.008, 0.052, 0.03) for x, y in face.landmarks[:2]]
    bridge = ellipse(-0.022 * light, 0.065, 0.011, 0.05)
    canvas.shade([*sockets, bridge, face.nose + (0, 0.006)], skin * 0.55, 5, 0.7)
    canvas.shade([*face.brows, *face.beard], hair * 0.7, 1.5, 0.9)
    canvas.fill(face.fringe, hair)
    for eye, iris in zip(face.eyes, face.irises, strict=True):
        canvas.fill(eye, 215)
        canvas.fill(iris, (45, 32, 25))
        canvas.line(eye[16:], 35, 3)
    canvas.line(face.nose, skin * 0.5, 3)
    canvas.fill(face.lips, skin * (0.82, 0.55, 0.6))
    canvas.line(face.mouth, skin * 0.35)
    for lens in face.glasses:
        canvas.line(lens, 40, 3)
    return canvas


def draw_sketch(face: Geometry, rng: np.random.Generator) -> Canvas:
    canvas = Canvas(rng, 250)
    density = 0.2 + 1.3 * face.hair_tone
    canvas.hatch(face.hair, density)
    for outline in (face.shoulders, face.neck, face.head):
        canvas.fill(outline, 250)
        canvas.stroke(outline)
    for curve in (face.fringe, *face.beard):
        canvas.hatch(curve, density)
    for curve in (*face.brows, *face.irises):
        canvas.fill(curve, 70)
    canvas.fill(face.lips, 205)
    for curve in (*face.eyes, face.nose, face.lips, face.mouth, *face.glasses):
        canvas.stroke(curve)
    return canvas
