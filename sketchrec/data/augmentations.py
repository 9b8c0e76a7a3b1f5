"""Random augmentations of images (N, 3, S, S) in [-1, 1]. They run on the images' device."""

import torch

from sketchrec.data.filters import blur, coordinates, displace, grey, resize

SHIFT, TURN, ZOOM, STRETCH, ELASTIC = 0.05, 0.075, 0.05, 0.025, 0.02  # in half-widths and radians
YAW, PROPORTIONS = 0.2, 0.02
CUT_FADE = 0.033  # in widths: how soon a cut drawing's edge fades to its mean tone
MORPHED = 0.8  # the share of mixed identities who are a blend of two


def uniform(images: torch.Tensor, low: float, high: float, *shape: int) -> torch.Tensor:
    """A number for each image, or a small (C, H, W) of them."""
    return images.new_empty(len(images), *(shape or (1, 1, 1))).uniform_(low, high)


def sometimes(probability: float, changed: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    return torch.where(uniform(images, 0, 1) < probability, changed, images)


def mirror(images: torch.Tensor, probability: float) -> torch.Tensor:
    return sometimes(probability, images.flip(-1), images)


def deform(images: torch.Tensor, strength: float = 1) -> torch.Tensor:
    """A random affine and elastic warp, with a small turn of the head."""

    def amount(most: float) -> torch.Tensor:
        return uniform(images, -most, most)

    x, y = coordinates(images)
    # A head with a nose: the nearer a point, the farther a turn of the head moves it.
    depth = torch.exp(-((x / 0.6) ** 2) - ((y - 0.1) / 0.9) ** 2) - 0.8
    depth = depth + 0.5 * torch.exp(-((x / 0.15) ** 2) - ((y - 0.2) / 0.22) ** 2)
    turn, zoom = amount(TURN), amount(ZOOM)
    across = (zoom + amount(STRETCH)) * x - turn * y + amount(SHIFT) + amount(YAW) * depth
    down = (zoom + amount(STRETCH)) * y + turn * x + amount(SHIFT) + amount(YAW / 2) * depth
    return displace(images, strength * (torch.cat([across, down], 1) + ELASTIC * _bends(images)))


def mix_identities(
    sketches: torch.Tensor, photos: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Make new people from real ones. A sketch and its photo get the same change of face.

    Most are blended with their neighbour in the batch, and all get other proportions.
    """
    both = torch.cat([sketches, photos], dim=1)
    blends = both.lerp(both.roll(1, dims=0), uniform(both, 0.2, 0.5))
    both = sometimes(MORPHED, blends, both)
    across, down = (PROPORTIONS * _bends(both)).split(1, dim=1)
    symmetric = torch.cat([across - across.flip(-1), down + down.flip(-1)], dim=1)
    sketches, photos = displace(both, symmetric).chunk(2, dim=1)
    return sketches, photos


def relight(images: torch.Tensor, strength: float = 1) -> torch.Tensor:
    """Change the colour, lighting, focus and contrast."""

    def amount(most: float, *shape: int) -> torch.Tensor:
        return strength * uniform(images, -most, most, *shape)

    light = (sometimes(0.3, grey(images), images) + 1) / 2
    light = light.clamp(1e-3, 1) ** amount(0.5).exp()
    light = light * (1 + resize(amount(0.2, 1, 3, 3), images.shape[-1]))
    light = light * (1 + amount(0.06, 3, 1, 1))
    light = blur(light, (0.2 + 1.2 * strength * uniform(images, 0, 1) ** 3) / 96)
    mean = light.mean(dim=(1, 2, 3), keepdim=True)
    return (mean + (light - mean) * amount(0.35).exp() + amount(0.1)).clamp(0, 1) * 2 - 1


def cut_off(crops: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """uint8 crops (N, 3, S, S), each as alignment would give it from a tightly cut drawing."""
    size = crops.shape[-1]
    at = (torch.arange(size) + 0.5) / size
    lost = torch.rand(4, len(crops), 1, generator=generator)
    left, right = 0.1 + 0.2 * lost[:2]
    top, bottom = 0.3 * lost[2], 0.2 * lost[3]
    x, y = at.clamp(left, 1 - right)[:, None, None], at.clamp(top, 1 - bottom)[:, None, :, None]
    streaked = crops.gather(3, (x * size).long().expand_as(crops))
    streaked = streaked.gather(2, (y * size).long().expand_as(crops)).float()
    distance = torch.hypot(x - at, y - at[:, None])
    inside = distance == 0
    mean = (streaked * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True)
    return mean.lerp(streaked, torch.exp(-distance / CUT_FADE)).round().byte()


def pencil(photos: torch.Tensor) -> torch.Tensor:
    """A pseudo-sketch of each photo, in a random style. Some keep colour, as composites do."""
    light = (grey(photos) + 1) / 2
    fine = blur(light, uniform(photos, 0.3, 0.8) / 96)
    around = blur(light, uniform(photos, 1.2, 4.2) / 96)
    lines = ((fine + 0.03) / (around + 0.03)).clamp(max=1) ** uniform(photos, 1.5, 5.5)
    darkness = uniform(photos, 0.1, 0.6) - fine / (2 * light.mean((2, 3), keepdim=True) + 0.01)
    paper = lines * (1 - uniform(photos, 0, 1) * torch.sigmoid(8 * darkness))
    paper = paper + paper * (1 - paper) * uniform(photos, 0, 0.5) * torch.randn_like(paper)
    return sometimes(0.2, paper * (1 + photos - grey(photos)), paper).clamp(0, 1) * 2 - 1


def _bends(images: torch.Tensor) -> torch.Tensor:
    """Smooth noise (N, 2, S, S)."""
    return resize(torch.randn(len(images), 2, 6, 6, device=images.device), images.shape[-1])
