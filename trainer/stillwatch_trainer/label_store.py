"""Label persistence: a model lists its training labels, and `make refit` stores them with the camera's footage."""

import csv
import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.model.manifest import MODEL_FORMAT, TRAINING_LABELS_FILENAME
from stillwatch.video.writer import FORMATS_BY_SUFFIX
from stillwatch.vision.schema import FrozenModel
from stillwatch_trainer.evaluation.labels import COLUMNS, Span, read_labels

LABELLED_DIRECTORY = "labelled"
"""Subdirectory of the footage directory, for imported labelled clips."""


class LabelledClip(FrozenModel):
    """One entry of a model's `TRAINING_LABELS_FILENAME`."""

    path: str
    """Path of the clip relative to the model's directory, so that the clone can be moved."""
    fps: float | None
    """The fit's --fps, by which the spans are timed."""
    spans: list[Span]


_ENTRIES_ADAPTER = TypeAdapter(list[LabelledClip])


def encode_training_labels(
    model_directory: Path, clips: Sequence[Path], spans: Sequence[list[Span]], fps: float | None
) -> bytes:
    """Return the content of `TRAINING_LABELS_FILENAME` for `clips`, given the `spans` of each."""
    entries = [
        LabelledClip(path=os.path.relpath(clip.resolve(), model_directory.resolve()), fps=fps, spans=clip_spans)
        for clip, clip_spans in zip(clips, spans, strict=True)
        if clip_spans
    ]
    return _ENTRIES_ADAPTER.dump_json(entries, indent=1)


class FootageStore:
    """One camera's footage directory: its clips, each with an optional CLIP.events.csv beside it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_clips(self) -> list[Path]:
        """Return the recordings, followed by the imported clips, since the first clip defines the reference view."""
        recordings = [path for path in self.directory.glob("[!.]*") if path.suffix.lower() in FORMATS_BY_SUFFIX]
        imported_clips = [path for path in (self.directory / LABELLED_DIRECTORY).glob("[!.]*") if path.suffix != ".csv"]
        return [*sorted(recordings), *sorted(imported_clips)]

    def read_spans(self) -> list[Span]:
        """Return the labels of every CSV file in the directory, each with its clip's absolute path.

        CLIP.events.csv labels the clip beside it. Any other file, such as one from a review, has a `clip` column.
        """
        clips = self.list_clips()
        clips_by_labels_path = {_get_labels_path(clip): clip for clip in clips}
        spans = []
        for path in sorted(self.directory.rglob("[!.]*.csv")):
            for span in read_labels(path):
                matching_clips = [clip for clip in clips if span.clip and span.matches_clip(clip)]
                if path in clips_by_labels_path:
                    matching_clips = [clips_by_labels_path[path]]
                if len(matching_clips) != 1:
                    raise StillwatchError(
                        f"{path} labels {span.clip or 'a clip'}, which {len(matching_clips)} of the clips in "
                        f"{self.directory} match. Put that clip there once, or delete these labels."
                    )
                spans.append(replace(span, clip=str(matching_clips[0].absolute())))
        return spans

    def import_labels(self, model_directory: Path) -> None:
        """Store the labels that the model in `model_directory` was fitted with, and their clips."""
        path = model_directory / TRAINING_LABELS_FILENAME
        alternative_remedy = f"or move {model_directory} away to refit without those labels."
        if not path.exists():
            if _has_rejected_anomalies(model_directory) and not self.read_spans():
                raise StillwatchError(
                    f"The model was fitted with labels, but does not list them. Run that fit again, or copy the "
                    f"labels and their clips into {self.directory}, {alternative_remedy}"
                )
            return
        try:
            entries = _ENTRIES_ADAPTER.validate_json(path.read_bytes())
        except ValidationError as error:
            raise StillwatchError(
                f"{path} is damaged: {format_validation_error(error)} Fit with --labels again."
            ) from None
        sources = [(model_directory.resolve() / entry.path).resolve() for entry in entries]
        for source, entry in zip(sources, entries, strict=True):
            if not source.exists():
                raise StillwatchError(
                    f"The model's labelled clip {source} no longer exists. Restore it, {alternative_remedy}"
                )
            if entry.fps:
                raise StillwatchError(
                    f"The model's labelled clip {source} needs --fps, which a refit cannot pass. Convert it to a video "
                    f"of that rate and fit again, {alternative_remedy}"
                )
        spans_by_clip: dict[Path, list[Span]] = defaultdict(list)
        for source, entry in zip(sources, entries, strict=True):
            spans_by_clip[self._import_clip(source)] += entry.spans
        for clip, spans in spans_by_clip.items():
            _merge_labels(_get_labels_path(clip), spans)

    def _import_clip(self, source: Path) -> Path:
        """Return the stored clip with the content of `source`, which is copied if there is none."""
        for clip in self.list_clips():
            if filecmp.cmp(source, clip, shallow=False):
                return clip
        directory = self.directory / LABELLED_DIRECTORY
        used_stems = {path.stem for path in directory.glob("*")}
        stems = chain([source.stem], (f"{source.stem}-{number}" for number in count(2)))
        target = directory / (next(stem for stem in stems if stem not in used_stems) + source.suffix)
        with write_atomically(target) as staging_path:
            shutil.copyfile(source, staging_path)
        return target


def write_labels(path: Path, spans: Iterable[Span]) -> None:
    """Write `spans` as a labels file with a `clip` column."""
    with write_atomically(path) as staging_path, staging_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*COLUMNS, "clip"])
        writer.writerows((span.kind, span.start_s, span.end_s, span.verdict, span.clip) for span in spans)


def _has_rejected_anomalies(model_directory: Path) -> bool:
    """Return True if the model was fitted with rejected anomalies, the only evidence of labels in older models."""
    try:
        crowd = MODEL_FORMAT.read(model_directory)[0].crowd
    except StillwatchError:
        return False
    return bool(crowd and crowd.baseline.exemptions)


def _get_labels_path(clip: Path) -> Path:
    return clip.with_name(f"{clip.stem}.events.csv")


def _merge_labels(path: Path, new_spans: Sequence[Span]) -> None:
    """Add `new_spans` to the labels file at `path`. Each replaces the stored spans of its kind that it overlaps."""

    def is_superseded(old_span: Span) -> bool:
        return any(
            span.kind == old_span.kind and span.start_s <= old_span.end_s and old_span.start_s <= span.end_s
            for span in new_spans
        )

    old_spans = [span for span in read_labels(path) if not is_superseded(span)] if path.exists() else []
    write_labels(path, (replace(span, clip="") for span in (*old_spans, *new_spans)))
