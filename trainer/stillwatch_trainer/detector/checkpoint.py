"""DETR checkpoints: downloading from the Hugging Face hub, and reading from a directory."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from stillwatch.errors import StillwatchError
from stillwatch.vision.kernel import Array
from stillwatch_trainer.detector.hub import HubNotFoundError, HubRejectedError, download_file

DETR_REPOSITORY = "facebook/detr-resnet-50"
DETR_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "model.safetensors"
CARD_FILENAME = "README.md"
SOURCE_HINT = f"Give nanodet, detr, an ONNX file, or the hub name or directory of a detector like {DETR_REPOSITORY}."


class DetrConfig(BaseModel):
    """The architecture keys of transformers' `config.json`, restricted to the values that can be converted."""

    model_type: Literal["detr"]
    id2label: dict[int, str]
    d_model: PositiveInt
    encoder_layers: PositiveInt
    decoder_layers: PositiveInt
    encoder_attention_heads: PositiveInt
    decoder_attention_heads: PositiveInt
    activation_function: Literal["relu"] = "relu"
    position_embedding_type: Literal["sine"] = "sine"
    dilation: Literal[False] = False


@dataclass(frozen=True)
class Checkpoint:
    """A DETR's configuration, its weights by name, and the licence that its model card states."""

    config: DetrConfig
    weights: dict[str, Array]
    licence: str | None


def download_checkpoint(name: str) -> Path:
    """Download the repository `name`, and return its directory in the hub's cache, named after the revision."""
    try:
        directory = download_file(name, CONFIG_FILENAME, DETR_REVISION if name == DETR_REPOSITORY else None).parent
        # Reject an unsupported architecture before downloading its weights.
        _read_config(directory, name)
        download_file(name, WEIGHTS_FILENAME, directory.name)
    except HubNotFoundError:
        raise StillwatchError(
            f"{name} is no local file or directory, and no public model with {CONFIG_FILENAME} and "
            f"{WEIGHTS_FILENAME} on the hub. {SOURCE_HINT}"
        ) from None
    with suppress(HubRejectedError):
        download_file(name, CARD_FILENAME, directory.name)
    return directory


def read_checkpoint(directory: Path, source: str) -> Checkpoint:
    """Read the checkpoint in `directory`. Error messages refer to it as `source`."""
    for name in (CONFIG_FILENAME, WEIGHTS_FILENAME):
        if not (directory / name).is_file():
            raise StillwatchError(f"{source} has no {name}. {SOURCE_HINT}")
    config = _read_config(directory, source)
    try:
        weights = load_file(directory / WEIGHTS_FILENAME)
    except (SafetensorError, TypeError):
        raise StillwatchError(
            f"Cannot read {directory / WEIGHTS_FILENAME} as safetensors. Delete it and download it again."
        ) from None
    card_path = directory / CARD_FILENAME
    card_text = card_path.read_text("utf-8", "replace") if card_path.is_file() else ""
    licence_match = re.search(r"^license: *[\"']?([\w.-]+)", card_text, re.MULTILINE)
    return Checkpoint(config, weights, licence_match[1] if licence_match else None)


def _read_config(directory: Path, source: str) -> DetrConfig:
    try:
        config = DetrConfig.model_validate_json((directory / CONFIG_FILENAME).read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        cause = f"has an unsupported value of {location[0]}" if location else "is not valid JSON"
        raise StillwatchError(f"Cannot convert {source}: its {CONFIG_FILENAME} {cause}. {SOURCE_HINT}") from None
    if "person" not in map(str.lower, config.id2label.values()):
        raise StillwatchError(f"{source} has no `person` class. Choose a detector that was trained on COCO.")
    return config
