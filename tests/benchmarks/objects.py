"""Recall of objects that are pasted into real clips, and false positives on the unmodified clips."""

from collections import Counter

from stillwatch.model.runner import Runner
from stillwatch.video.files import open_clip
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.evaluate import collect_replay_output
from tests.benchmarks.common import SHORT_OBJECT_DELAY_SETTINGS, load_default_detector, map_in_parallel, print_table
from tests.benchmarks.per_camera_fit import CLIPS_BY_CAMERA, list_camera_clips, load_or_fit_model
from tests.helpers.footage import list_clips
from tests.helpers.pasting import PastedObject, find_stop_positions, get_person_boxes, sample_and_extend_frames

RESEARCH_CAMERAS = "aboda-hall", "pets2006-station", "umn-lawn", "umn-indoor", "caviar-shop", "pets-s2l1"
ALL_CAMERAS = *RESEARCH_CAMERAS, "intel-room", *CLIPS_BY_CAMERA
"""Cameras to evaluate. A camera has trials only if a person in its clips stops and then leaves."""
TUNING_CAMERAS = *RESEARCH_CAMERAS, "badminton", "home-field", "shoe-shop", "terrace"
"""Cameras whose misses have been analysed, and which therefore do not count as held out."""
TRIALS_PER_CAMERA = 8
"""Number of objects pasted into each camera's clips, one per trial."""


def _list_split_clips(camera, split):
    """Return the clips of `camera` for `split`. An everyday camera has the same clips for "train" and "test"."""
    return list_camera_clips(camera) if camera in CLIPS_BY_CAMERA else list_clips(camera, split)


def _replay_baseline(runner, path):
    """Replay the unmodified clip `path`. Return the person boxes by time, the stop positions and the object events."""
    boxes_by_time = {}
    events = []
    for step in runner.iter_steps(sample_and_extend_frames(open_clip(path)), path.name):
        boxes_by_time[step.decoded.time_s] = get_person_boxes(step)
        events += [event for event in step.result.events if event.phase == "start" and event.kind.startswith("object_")]
    return boxes_by_time, find_stop_positions(boxes_by_time, step.size), events


def _generate_trials(baselines, first_index):
    """Yield `(path, boxes_by_time, pasted_object)`, distributed evenly over the stop positions of `baselines`."""
    candidates = [
        (path, boxes_by_time, position)
        for path, (boxes_by_time, positions, _) in baselines.items()
        for position in positions
    ]
    if not candidates:
        return
    for index in range(TRIALS_PER_CAMERA):
        path, boxes_by_time, position = candidates[index * len(candidates) // TRIALS_PER_CAMERA]
        yield path, boxes_by_time, PastedObject.from_index(position, first_index + index)


def _is_object_detected(runner, path, boxes_by_time, pasted_object):
    frames = pasted_object.generate_frames(sample_and_extend_frames(open_clip(path)), boxes_by_time)
    output = collect_replay_output(runner, frames, path.name)
    size = next(iter(open_clip(path))).frame.size
    return any(pasted_object.is_detected_by(event, size) for event in output.get_events("object_left"))


def _evaluate_camera(job):
    """Return a camera's `(pasted_object, is_detected)` pairs, and its `object_left` count on the unmodified clips."""
    camera_index, camera = job
    model = load_or_fit_model(_list_split_clips(camera, "train"), camera, has_detector=True)

    def create_runner():
        return Runner(model, WatchSettings(**SHORT_OBJECT_DELAY_SETTINGS), detector=load_default_detector())

    baselines = {path: _replay_baseline(create_runner(), path) for path in _list_split_clips(camera, "test")}
    outcomes = [
        (pasted_object, _is_object_detected(create_runner(), path, boxes_by_time, pasted_object))
        for path, boxes_by_time, pasted_object in _generate_trials(baselines, camera_index * TRIALS_PER_CAMERA)
    ]
    return outcomes, sum(event.kind == "object_left" for _, _, events in baselines.values() for event in events)


def report_pasted_objects():
    camera_rows = []
    trial_counts = Counter()
    detected_counts = Counter()
    results = map_in_parallel(_evaluate_camera, enumerate(ALL_CAMERAS))
    for camera, (outcomes, baseline_event_count) in zip(ALL_CAMERAS, results, strict=True):
        if outcomes or baseline_event_count:
            split = "tuned on" if camera in TUNING_CAMERAS else "held out"
            detected_count = sum(is_detected for _, is_detected in outcomes)
            camera_rows.append((camera, split, detected_count, len(outcomes), baseline_event_count))
        for pasted_object, is_detected in outcomes:
            categories = pasted_object.size, pasted_object.colour, pasted_object.visibility
            trial_counts.update(categories)
            if is_detected:
                detected_counts.update(categories)
    print_table(
        "Pasted objects", ("camera", "split", "found", "trials", "object_left with nothing pasted"), camera_rows
    )
    category_rows = [(category, detected_counts[category], trial_counts[category]) for category in sorted(trial_counts)]
    print_table("Pasted objects, by category", ("category", "found", "trials"), category_rows)
