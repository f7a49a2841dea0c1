"""`stillwatch-trainer detector`: writes a detector directory from a hub name, a checkpoint or an ONNX file."""

import logging
import re
from pathlib import Path

import onnx
from onnx import shape_inference

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError
from stillwatch.model.artifact_format import compute_checksum
from stillwatch.model.detector import (
    DETECTOR_FORMAT,
    GRAPH_FILENAME,
    MANIFEST_FILENAME,
    DetectorManifest,
    load_detector,
)
from stillwatch_trainer.detector import detr, exported
from stillwatch_trainer.detector.checkpoint import (
    CONFIG_FILENAME,
    DETR_REPOSITORY,
    SOURCE_HINT,
    WEIGHTS_FILENAME,
    Checkpoint,
    download_checkpoint,
    read_checkpoint,
)
from stillwatch_trainer.detector.hub import HubRejectedError, download_file
from stillwatch_trainer.detector.quantise import quantise_backbone, quantise_transformer

log = logging.getLogger("stillwatch")
HUB_NAME_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)", re.ASCII)
NANODET_REPOSITORY = "opencv/object_detection_nanodet"
NANODET_FILENAME = "object_detection_nanodet_2022nov.onnx"
NANODET_SHA256 = "4b82da9944b88577175ee23a459dce2e26e6e4be573def65b1055dc2d9720186"
"""Checksum of `NANODET_FILENAME`. The file is pinned by content, so it may come from any revision or mirror."""
NANODET_LICENCE = "apache-2.0"


def convert_detector(source: str | None, output_directory: Path) -> None:
    """Convert `source`, and write `output_directory` atomically. An existing path takes precedence over a hub name.

    If `source` is None, convert NanoDet, or DETR if the hub rejects the request for NanoDet.
    """
    _check_replaceable(output_directory)
    with write_atomically(output_directory) as staging_directory:
        model, manifest = _convert_default_source() if source is None else _convert_source(source)
        graph_bytes = model.SerializeToString()
        DETECTOR_FORMAT.write(staging_directory, manifest, {GRAPH_FILENAME: graph_bytes})
        try:
            load_detector(staging_directory)
        except StillwatchError:
            message = f"{manifest.source} was converted, but does not run as a detector. {SOURCE_HINT}"
            raise StillwatchError(message) from None
    log.info(
        "Wrote %s: %s, %.0f MB, licence %s.",
        output_directory,
        manifest.source,
        len(graph_bytes) / 1e6,
        manifest.licence or "not stated",
    )


def _convert_default_source() -> tuple[onnx.ModelProto, DetectorManifest]:
    try:
        return _download_nanodet()
    except HubRejectedError as error:
        log.warning(
            "The hub rejected the request for NanoDet: %s. Converting DETR instead, which is a 167 MB download, takes "
            "several times the CPU and tracks people less accurately. For NanoDet, download %s from %s and give its "
            "path as SOURCE.",
            error.reason,
            NANODET_FILENAME,
            NANODET_REPOSITORY,
        )
    return _convert_source(DETR_REPOSITORY)


def _download_nanodet() -> tuple[onnx.ModelProto, DetectorManifest]:
    log.info("Fetching %s.", NANODET_REPOSITORY)
    path = download_file(NANODET_REPOSITORY, NANODET_FILENAME, revision=None)
    if compute_checksum(path.read_bytes()) != NANODET_SHA256:
        raise StillwatchError(
            f"The download of {NANODET_FILENAME} does not have the SHA-256 {NANODET_SHA256}. "
            f"Delete {path.resolve()} and try again, or give detr as SOURCE."
        )
    return _convert_onnx_file(path)


def _convert_onnx_file(path: Path) -> tuple[onnx.ModelProto, DetectorManifest]:
    model, operating_point = exported.wrap_onnx_file(path)
    revision = compute_checksum(path.read_bytes())
    is_default_nanodet = revision == NANODET_SHA256
    manifest = DetectorManifest(
        source=NANODET_REPOSITORY if is_default_nanodet else path.name,
        revision=revision,
        licence=NANODET_LICENCE if is_default_nanodet else None,
        **operating_point.model_dump(),
    )
    return model, manifest


def _convert_source(source: str) -> tuple[onnx.ModelProto, DetectorManifest]:
    path = Path(source)
    if path.is_file():
        return _convert_onnx_file(path)
    # A directory that an earlier `--out nanodet` wrote does not shadow the short name.
    if not (path / CONFIG_FILENAME).is_file():
        if source.lower() in ("nanodet", NANODET_REPOSITORY):
            return _download_nanodet()
        if source.lower() == "detr":
            return _convert_source(DETR_REPOSITORY)
    if source and path.is_dir():
        checkpoint = read_checkpoint(path, source)
        name = path.resolve().name
        revision = compute_checksum((path / WEIGHTS_FILENAME).read_bytes())
    elif HUB_NAME_PATTERN.fullmatch(source):
        log.info("Fetching %s.", source)
        snapshot_directory = download_checkpoint(source)
        checkpoint = read_checkpoint(snapshot_directory, source)
        name = source
        revision = snapshot_directory.name
    else:
        raise StillwatchError(f"There is no file or directory {source!r}. {SOURCE_HINT}")
    manifest = DetectorManifest(
        source=name, revision=revision, licence=checkpoint.licence, **detr.OPERATING_POINT.model_dump()
    )
    return _build_quantised_detr(checkpoint, source), manifest


def _build_quantised_detr(checkpoint: Checkpoint, source: str) -> onnx.ModelProto:
    try:
        backbone = detr.build_backbone(checkpoint)
        transformer = detr.build_transformer(checkpoint)
        for subgraph in (backbone, transformer):
            shape_inference.infer_shapes(subgraph, strict_mode=True)
        log.info("Quantising %s.", source)
        return detr.assemble_detector(checkpoint, quantise_backbone(backbone), quantise_transformer(transformer))
    except KeyError as error:
        raise StillwatchError(f"Cannot convert {source}: it has no weights named {error}. {SOURCE_HINT}") from None
    except shape_inference.InferenceError:
        raise StillwatchError(
            f"Cannot convert {source}: the shapes of its weights do not match its {CONFIG_FILENAME}. {SOURCE_HINT}"
        ) from None


def _check_replaceable(output_directory: Path) -> None:
    """Raise `StillwatchError` if replacing `output_directory` would delete anything but a converted detector."""
    if output_directory.is_file():
        raise StillwatchError(f"{output_directory} is a file. Give --out a new directory, or an earlier detector's.")
    if not output_directory.is_dir():
        return
    for path in output_directory.iterdir():
        if path.name not in (MANIFEST_FILENAME, GRAPH_FILENAME, ".DS_Store"):
            raise StillwatchError(
                f"{output_directory} contains {path.name}, which is not part of a detector. Give --out a new directory."
            )
    # A user's own export can be named `GRAPH_FILENAME`.
    if (output_directory / GRAPH_FILENAME).exists() and not (output_directory / MANIFEST_FILENAME).exists():
        raise StillwatchError(
            f"{output_directory} contains a {GRAPH_FILENAME} with no {MANIFEST_FILENAME}, which would be lost. "
            "Give --out a new directory."
        )
