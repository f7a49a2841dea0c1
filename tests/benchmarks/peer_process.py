"""Worker for the peers' virtual environment. It reads one JSON job from stdin and writes the result to stdout."""

import json
import sys
import time

import av
import cv2
import numpy as np
import supervision
from trackers import ByteTrackTracker
from trackeval import metrics

cv2.setNumThreads(1)


def create_mog2_detector():
    subtractor = cv2.createBackgroundSubtractorMOG2()
    opening_kernel = np.ones((3, 3), np.uint8)
    closing_kernel = np.ones((9, 5), np.uint8)

    def detect_blobs(bgr):
        mask = cv2.threshold(subtractor.apply(bgr), 200, 255, cv2.THRESH_BINARY)[1]
        mask = cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_OPEN, opening_kernel), cv2.MORPH_CLOSE, closing_kernel)
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        boxes = [cv2.boundingRect(contour) for contour in contours if cv2.contourArea(contour) > mask.size / 1500]
        return [(x, y, x + width, y + height, 1.0) for x, y, width, height in boxes]

    return detect_blobs


def create_hog_detector():
    descriptor = cv2.HOGDescriptor()
    descriptor.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())

    def detect_people(bgr):
        boxes, scores = descriptor.detectMultiScale(cv2.resize(bgr, None, fx=1.5, fy=1.5), winStride=(8, 8), scale=1.1)
        # Remove the padding that OpenCV's detection window has around the person.
        return [
            (x + 0.22 * width, y + 0.11 * height, x + 0.78 * width, y + 0.89 * height, min(0.5 + score / 2, 1))
            for (x, y, width, height), score in zip(np.reshape(boxes, (-1, 4)) / 1.5, np.ravel(scores), strict=True)
        ]

    return detect_people


DETECTOR_FACTORIES = {"mog2": create_mog2_detector, "hog": create_hog_detector}


def track_clip(clip_path, frame_numbers, rate_fps, detector_name=None, detections_by_frame=None):
    """Run ByteTrack on `frame_numbers` of `clip_path`, with `detections_by_frame` or else the named detector.

    Return the CPU seconds excluding decoding, and the tracks as MOTChallenge rows.
    """
    detect_boxes = None if detections_by_frame else DETECTOR_FACTORIES[detector_name]()
    tracker = ByteTrackTracker(frame_rate=rate_fps)
    selected_numbers = set(frame_numbers)
    rows = []
    cpu_s = 0.0
    with av.open(clip_path) as container:
        for frame_number, frame in enumerate(container.decode(video=0), 1):
            if frame_number not in selected_numbers:
                continue
            bgr = frame.to_ndarray(format="bgr24")
            start_s = time.thread_time()
            boxes = detect_boxes(bgr) if detect_boxes else detections_by_frame[str(frame_number)]
            detections = np.reshape(boxes, (-1, 5))
            tracks = tracker.update(supervision.Detections(detections[:, :4], confidence=detections[:, 4]))
            cpu_s += time.thread_time() - start_s
            for box, track_id in zip(tracks.xyxy, tracks.tracker_id if len(tracks) else [], strict=True):
                if track_id >= 0:
                    rows.append([frame_number, int(track_id), *box[:2].tolist(), *(box[2:] - box[:2]).tolist()])
    return {"cpu_s": cpu_s, "rows": rows}


def score_tracks(ground_truth_rows, track_rows):
    """Return TrackEval's MOTA, IDF1 and HOTA for two lists of MOTChallenge rows."""
    tables = np.array(ground_truth_rows), np.array(track_rows)
    frame_numbers = np.union1d(tables[0][:, 0], tables[1][:, 0])
    sequence_data = {"num_timesteps": len(frame_numbers)}
    for name, rows in zip(("gt", "tracker"), tables, strict=True):
        track_indices = np.unique(rows[:, 1], return_inverse=True)[1]
        sequence_data[f"{name}_ids"] = [track_indices[rows[:, 0] == number] for number in frame_numbers]
        sequence_data[f"num_{name}_ids"] = track_indices.max() + 1
        sequence_data[f"num_{name}_dets"] = len(rows)
    boxes_xyxy = [np.column_stack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]) for rows in tables]
    sequence_data["similarity_scores"] = [
        supervision.box_iou_batch(boxes_xyxy[0][tables[0][:, 0] == number], boxes_xyxy[1][tables[1][:, 0] == number])
        for number in frame_numbers
    ]
    config = {"PRINT_CONFIG": False}
    evaluators = {"MOTA": metrics.CLEAR(config), "IDF1": metrics.Identity(config), "HOTA": metrics.HOTA()}
    return [float(np.mean(evaluator.eval_sequence(sequence_data)[name])) for name, evaluator in evaluators.items()]


if __name__ == "__main__":
    arguments = json.load(sys.stdin)
    run_job = {"track": track_clip, "score": score_tracks}[arguments.pop("job")]
    print(json.dumps(run_job(**arguments)))
