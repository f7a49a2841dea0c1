"""Artifact directories: files plus a JSON manifest with a format version and checksums of each file and of itself."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError

from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.vision.schema import FrozenModel

Files = dict[str, bytes]
"""File contents by filename."""
Migration = Callable[[dict[str, Any], Files], None]
"""Function that upgrades a manifest's fields and its files by one format version, in memory."""
Checksums = dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]


class ArtifactManifest(FrozenModel):
    """Fields common to all manifests."""

    format: PositiveInt = 1
    checksums: Checksums = {}
    """SHA-256 digest of each other file, by filename."""


ManifestT = TypeVar("ManifestT", bound=ArtifactManifest)


def compute_checksum(content: bytes | object) -> str:
    """Return the SHA-256 hex digest of `content`. A value other than bytes is serialised as JSON with sorted keys."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class ArtifactFormat(Generic[ManifestT]):
    """Reader and writer of one type of artifact directory, such as a model or a detector."""

    artifact_name: str
    """Name of the artifact type in error messages, and stem of the manifest's filename."""
    command: str
    """Command that creates such an artifact, for error messages."""
    schema: type[ManifestT]
    migrations: Sequence[Migration] = ()
    """Migrations in order, starting with format 1 to 2. The current version is `len(migrations) + 1`."""

    @property
    def _manifest_filename(self) -> str:
        return f"{self.artifact_name}.json"

    @property
    def _current_version(self) -> int:
        return len(self.migrations) + 1

    def write(self, directory: Path, manifest: ManifestT, files: Files) -> None:
        """Create `directory`, and write `files` and `manifest` to it with their checksums."""
        fields = manifest.model_dump(mode="json", by_alias=True) | {"format": self._current_version}
        fields["checksums"] = {name: compute_checksum(content) for name, content in files.items()}
        fields["checksum"] = compute_checksum(fields)
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
        directory.mkdir()
        for name, content in {**files, self._manifest_filename: f"{{\n{lines}\n}}\n".encode()}.items():
            (directory / name).write_bytes(content)

    def read(self, directory: Path) -> tuple[ManifestT, Files]:
        """Return the manifest and the other files in `directory`, verified and migrated to the current format."""
        fields = self._read_fields(directory)
        files = {}
        try:
            for name, expected_checksum in TypeAdapter(Checksums).validate_python(fields.get("checksums")).items():
                if not (directory / name).is_file():
                    raise self.build_corruption_error(directory, f"{name} is missing")
                files[name] = (directory / name).read_bytes()
                if compute_checksum(files[name]) != expected_checksum:
                    raise self.build_corruption_error(directory, f"{name} does not match its checksum")
            for migrate in self.migrations[fields["format"] - 1 :]:
                migrate(fields, files)
            return self.schema.model_validate(fields), files
        except ValidationError as error:
            raise self.build_corruption_error(directory, format_validation_error(error).rstrip(".")) from None

    def read_raw_files(self, directory: Path) -> Files:
        """Return the manifest file and the files that it lists, verified but not migrated, for copying."""
        manifest = self.read(directory)[0]
        return {name: (directory / name).read_bytes() for name in (*manifest.checksums, self._manifest_filename)}

    def build_corruption_error(self, directory: Path, cause: str) -> StillwatchError:
        """Return the error for a corrupt `directory`, with `cause` and the remedy."""
        remedy = f"Copy the directory again, or make a new one with `{self.command}`."
        return StillwatchError(f"The {self.artifact_name} in {directory} is damaged: {cause}. {remedy}")

    def _read_fields(self, directory: Path) -> dict[str, Any]:
        """Return the raw manifest fields, after verifying their format version and checksum."""
        filename = self._manifest_filename
        if not (directory / filename).is_file():
            raise StillwatchError(
                f"No {self.artifact_name} in {directory}: it has no {filename}. Give the --out of `{self.command}`."
            )
        try:
            fields = json.loads((directory / filename).read_bytes())
        except (ValueError, RecursionError):
            raise self.build_corruption_error(directory, f"{filename} is not valid JSON") from None
        if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
            raise self.build_corruption_error(directory, f"{filename} has no integer `format` field")
        if fields["format"] > self._current_version:
            raise StillwatchError(
                f"The {self.artifact_name} in {directory} has format {fields['format']}, "
                f"newer than this stillwatch reads ({self._current_version}). "
                f"Upgrade stillwatch, or make the {self.artifact_name} again with this version."
            )
        if fields.pop("checksum", None) != compute_checksum(fields):
            raise self.build_corruption_error(directory, f"{filename} does not match its checksum")
        return fields
