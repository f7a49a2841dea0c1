"""HOG-SVM measurement source, which is calibrated and audited against the detector."""

import math
from collections.abc import Sequence

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection import tuning
from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.detection.hog_svm import HogSvm
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.detection.requests import DetectionRequest
from stillwatch.vision.geometry import Size, compute_iou
from stillwatch.vision.kernel import Float32Array


class HogSource:
    """Measurement source for `svm` (weights and bias), with a fitted `perspective` or one from `estimator`."""

    def __init__(
        self,
        svm: tuple[Float32Array, float],
        size: Size = (1, 1),
        perspective: Perspective | None = None,
        estimator: PerspectiveEstimator | None = None,
    ) -> None:
        self._svm = svm
        self._size = size
        self._estimator = estimator
        self._hog_svm: HogSvm | None = None
        self._agreement = 1.0 if perspective else 0.0
        self._audit_count = 0
        self._last_audit_s = -math.inf
        self._set_perspective(perspective)

    @property
    def is_trusted(self) -> bool:
        """True if the HOG-SVM's agreement with the detector is at least `MIN_AGREEMENT`.

        Before the first audit, this holds only with a fitted perspective.
        """
        return self._hog_svm is not None and self._agreement >= tuning.MIN_AGREEMENT

    def set_size(self, size: Size) -> None:
        """Set the size of the working image, for a camera with no model."""
        self._size = size
        self._set_perspective(self._estimator.fit_perspective(size) if self._estimator else None)

    def detect_people(self, foreground: Foreground) -> list[Measurement]:
        """Return the people in `foreground` by descending margin, or an empty list if there is no perspective yet."""
        return self._hog_svm.detect_people(foreground) if self._hog_svm else []

    def calibrate(self, request: DetectionRequest, people: Sequence[Measurement], foreground: Foreground) -> None:
        """Update the perspective estimate and the agreement from the moving `people` detected for `request`.

        `foreground` must be that of `request.frame`.
        """
        boxes = [person.box for person in people if person.evidence >= 1 and not person.is_truncated]
        if self._estimator and not request.quarter_turns and self._estimator.add_boxes(boxes, self._size):
            self._set_perspective(self._estimator.fit_perspective(self._size))
        # Audits are frequent at first. Later ones only need to track changes of lighting and crowd density.
        interval_s = min(self._audit_count / 20, 2.0)
        if not boxes or not self._hog_svm or request.frame.time_s - self._last_audit_s < interval_s:
            return
        self._last_audit_s = request.frame.time_s
        hog_boxes = [person.box for person in self.detect_people(foreground) if person.evidence > 0]
        for box in boxes:
            self._audit_count += 1
            is_matched = any(compute_iou(box, hog_box) > tuning.AGREEMENT_IOU for hog_box in hog_boxes)
            self._agreement += (is_matched - self._agreement) / min(self._audit_count + 2, tuning.AUDIT_WINDOW)

    def _set_perspective(self, perspective: Perspective | None) -> None:
        self.perspective = perspective
        self._hog_svm = HogSvm(perspective, self._size, *self._svm) if perspective else None
