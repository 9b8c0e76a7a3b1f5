"""Tensors and a versioned JSON record in one safetensors file. Reading one runs no code.

The record holds a checksum of itself and of every tensor, so damage is noticed on loading.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from sketchrec.errors import DivergedError, SketchrecError
from sketchrec.runtime.storage import checksum, open_tensors, write_bytes


def save_tensors(
    path: Path, kind: str, version: int, tensors: Mapping[str, torch.Tensor], record: dict[str, Any]
) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    if not _all_finite(stored):
        raise DivergedError(f"the weights are not finite, so {path} was not written")
    record = {"format": kind, "version": version} | record
    header = json.dumps(record | {"checksum": _checksum(stored, record)})
    write_bytes(path, safetensors.torch.save(stored, {"sketchrec": header}))


def load_tensors(
    path: Path, kind: str, version: int
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Read a file of this `version` or an earlier one. The record says which."""
    with open_tensors(path, kind, version, "pt") as (file, record):
        # Cloned, since a mapped file could not be replaced on Windows.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    expected = record.pop("checksum", None)  # releases before 0.3.0 wrote none
    if not (_all_finite(tensors) if expected is None else _checksum(tensors, record) == expected):
        raise SketchrecError(
            f"{path} is damaged: its content has changed since it was written. "
            "Restore it from a copy, or delete it and train again."
        )
    return tensors, record


def _all_finite(tensors: Mapping[str, torch.Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors.values())


def _checksum(tensors: Mapping[str, torch.Tensor], record: dict[str, Any]) -> int:
    described = [
        (name, str(tensor.dtype), tensor.shape, checksum(_bytes_of(tensor)))
        for name, tensor in sorted(tensors.items())
    ]
    return checksum(json.dumps([record, described]).encode())


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    # The flat view is made by hand, since a tensor with one element may have any stride.
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
