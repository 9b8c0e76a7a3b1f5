"""timm's pretrained models. One that is in the hub's cache is loaded without a request."""

from pathlib import Path
from typing import Any

from sketchrec.face_models import HUB

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in timm's order of preference


def create_pretrained_model(name: str, **options: Any) -> Any:
    """Call `timm.create_model` with pretrained weights, and download them only if necessary."""
    import timm

    if name.startswith(HUB):
        if directory := _find_cached_repository(name):
            name = f"local-dir:{directory}"
    elif (config := timm.models.get_pretrained_cfg(name)) and config.hf_hub_id:
        files = _list_weight_files(config.hf_hub_filename)
        if path := _find_cached_file(config.hf_hub_id, *files):
            options["pretrained_cfg_overlay"] = {"file": str(path)}
    return timm.create_model(name, pretrained=True, **options)


def load_hub_config(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return the pretrained config, architecture and arguments of `hf-hub:OWNER/NAME`."""
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    if directory := _find_cached_repository(name):
        return load_model_config_from_path(directory)
    return load_model_config_from_hf(name.removeprefix(HUB))


def _list_weight_files(file_name: str | None) -> tuple[str, ...]:
    """timm prefers the safetensors equivalent of a `.bin` file that a config names."""
    if file_name is None:
        return WEIGHT_FILES
    stem = file_name.removesuffix(".bin")
    return f"{stem.replace('pytorch_model', 'model')}.safetensors", f"{stem}.safetensors", file_name


def _find_cached_repository(name: str) -> Path | None:
    """Return the cached snapshot's directory, if it holds both the config and the weights."""
    repository = name.removeprefix(HUB)
    weights = _find_cached_file(repository, *WEIGHT_FILES)
    return weights.parent if weights and _find_cached_file(repository, "config.json") else None


def _find_cached_file(repository: str, *file_names: str) -> Path | None:
    """Return the first of `file_names` that is cached. `repository` may end in @REVISION."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    for file_name in file_names:
        path = try_to_load_from_cache(repository, file_name, revision=revision or None)
        if isinstance(path, str):
            return Path(path)
    return None
