"""MTCNN's cascade (Zhang et al., 2016), run over many pictures at once.

A picture's padding, pyramid and suppression depend on that picture alone, so its faces do too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from sketchrec.faces.networks import nms, onet, pnet, rnet, roi_align

PNET_SIZE, RNET_SIZE, ONET_SIZE = 12, 24, 48
PYRAMID_STEP = 0.709
PAD_TO = 32  # so that pictures of similar shapes share a tensor
STACK_PIXELS, STACK_PATCHES = 1 << 19, 32  # the most that a network is shown at once
FILL_TO = 4
PICTURE_GAP = 10_000  # pixels. Moved this far apart, two pictures' boxes never overlap


class Care(NamedTuple):
    probability: tuple[float, float, float]  # the least that pass each network
    overlap: float  # boxes that overlap more go to O-Net as one


QUICK = Care((0.6, 0.7, 0.7), 0.6)
THOROUGH = Care((0.4, 0.3, 0.3), 0.85)  # O-Net can reject a face in one box and not in the next


class Boxes(NamedTuple):
    picture: torch.Tensor  # (N,), the index within the stack
    corners: torch.Tensor  # (N, 4): left, top, right, bottom
    probability: torch.Tensor  # (N,)

    def take(self, rows: torch.Tensor) -> Boxes:
        return Boxes(*(column[rows] for column in self))

    def distinct(self, overlap: float) -> Boxes:
        """Non-maximum suppression within each picture. The likeliest box comes first."""
        apart = self.corners.double() + PICTURE_GAP * self.picture[:, None]
        return self.take(nms(apart, self.probability.double(), overlap))

    def moved(self, shifts: torch.Tensor) -> Boxes:
        """After a network's correction (N, 4), and made square again."""
        corners = self.corners + shifts * (self.corners[:, 2:3] - self.corners[:, :1])
        near, far = corners[:, :2], corners[:, 2:]
        middle, half = (near + far) / 2, (far - near).amax(1, keepdim=True) / 2
        return self._replace(corners=torch.cat([middle - half, middle + half], 1))


@torch.inference_mode()
def detect(pictures: Sequence[np.ndarray], smallest: int, care: Care) -> list[list[np.ndarray]]:
    """For each uint8 (H, W, 3) picture, the landmarks (5, 2) of its faces, likeliest first."""
    faces: list[list[np.ndarray]] = [[] for _ in pictures]
    for members, stack in _stacks(pictures):
        boxes = _propose(stack, smallest, care.probability[0])
        stack = stack.contiguous()  # once, or roi_align would copy it for each network
        boxes = _screen(stack, boxes, care)
        for picture, landmarks in _locate(stack, boxes, care.probability[2]):
            faces[members[picture]].append(landmarks)
    return faces


@torch.inference_mode()
def inspect(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For uint8 (N, 48, 48, 3): landmarks (N, 5, 2) in [0, 1], and each face's probability."""
    _, points, probability = _run(onet, _scale(patches).permute(0, 3, 1, 2))
    return points.double().numpy(), probability.double().numpy()


def _stacks(pictures: Sequence[np.ndarray]) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Pictures of one padded shape as (N, 3, H, W), with their indices."""
    by_shape = defaultdict(list)
    for index, picture in enumerate(pictures):
        by_shape[tuple(side + -side % PAD_TO for side in picture.shape[:2])].append(index)
    for (height, width), indices in by_shape.items():
        count = max(1, STACK_PIXELS // (height * width))
        for start in range(0, len(indices), count):
            members = indices[start : start + count]
            stack = np.full((len(members), height, width, 3), 128, np.uint8)
            for padded, index in zip(stack, members, strict=True):
                picture = pictures[index]
                padded[: picture.shape[0], : picture.shape[1]] = picture
            yield members, _scale(stack).permute(0, 3, 1, 2)


def _propose(stack: torch.Tensor, smallest: int, threshold: float) -> Boxes:
    """P-Net's windows, at every scale from the `smallest` face (24 px or more) to the picture."""
    height, width = stack.shape[2:]
    level = F.interpolate(stack, scale_factor=0.5, mode="bilinear")  # avg_pool2d, but quicker
    found, scale = [], PNET_SIZE / smallest
    while min(height, width) * scale >= PNET_SIZE:
        rows, columns = int(height * scale + 1), int(width * scale + 1)
        level = F.interpolate(level, (rows, columns), mode="bilinear")
        shifts, probability = pnet(level)
        picture, row, column = (probability >= threshold).nonzero(as_tuple=True)
        near = 2.0 * torch.stack([column, row], 1)
        corners = torch.cat([near + 0.5, near + PNET_SIZE - 0.5], 1)
        corners *= torch.tensor([width / columns, height / rows] * 2)
        windows = Boxes(picture, corners, probability[picture, row, column])
        found.append(windows.moved(shifts[picture, :, row, column]).distinct(0.5))
        scale *= PYRAMID_STEP
    return Boxes(*map(torch.cat, zip(*found, strict=True))).distinct(0.7)


def _screen(stack: torch.Tensor, boxes: Boxes, care: Care) -> Boxes:
    """Those that R-Net believes."""
    shifts, probability = _run(rnet, _patches(stack, boxes, RNET_SIZE))
    boxes = boxes._replace(probability=probability).moved(shifts)
    return boxes.take(boxes.probability > care.probability[1]).distinct(care.overlap)


def _locate(
    stack: torch.Tensor, boxes: Boxes, threshold: float
) -> Iterator[tuple[int, np.ndarray]]:
    """The picture and the landmarks of each face that O-Net believes."""
    shifts, points, probability = _run(onet, _patches(stack, boxes, ONET_SIZE))
    near, far = boxes.corners[:, None, :2], boxes.corners[:, None, 2:]
    landmarks = (near + points * (far - near)).double().numpy()
    pictures, corners = boxes.picture.tolist(), boxes.moved(shifts).corners.tolist()
    kept = defaultdict[int, list[int]](list)
    believed = (probability > threshold).nonzero()[:, 0]
    # By both networks' probability: O-Net alone may favour a box round half of the face.
    for row in believed[
        (probability * boxes.probability)[believed].argsort(descending=True)
    ].tolist():
        if not any(_nested(corners[row], corners[other]) for other in kept[pictures[row]]):
            kept[pictures[row]].append(row)
            yield pictures[row], landmarks[row]


def _nested(a: list[float], b: list[float]) -> bool:
    """Whether most of the smaller square lies in the other, as a face's part does in the face."""
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    return width * height > 0.7 * min(a[2] - a[0], b[2] - b[0]) ** 2


def _patches(stack: torch.Tensor, boxes: Boxes, size: int) -> torch.Tensor:
    regions = torch.cat([boxes.picture[:, None], boxes.corners], 1)
    return roi_align(stack, regions, size)


def _run(network: Any, patches: torch.Tensor) -> list[torch.Tensor]:
    """Its outputs for any number of patches, none included."""
    # oneDNN prepares each batch size afresh, so the sizes are kept few.
    filler = patches.new_zeros(FILL_TO - len(patches) % FILL_TO, *patches.shape[1:])
    filled = torch.cat([patches, filler])
    outputs = [network(part) for part in filled.split(STACK_PATCHES)]
    return [torch.cat(output)[: len(patches)] for output in zip(*outputs, strict=True)]


def _scale(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).float().sub_(127.5).div_(128)
