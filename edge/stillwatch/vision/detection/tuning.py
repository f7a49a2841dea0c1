"""Tuned constants of the detection stage. An SVM margin is its decision value, which is 0 at the boundary."""

# Features (hog.py)

GRADIENT_EPSILON = 6.0
"""Regulariser of the normalisation, in grey levels over two pixels. Weaker gradients stay below full magnitude."""

# The sliding window (search.py)

MIN_FILL_FRACTION = 0.27
"""Minimum foreground fraction of a figure's center strip for the SVM to score the figure."""
MAX_FILL_DEFICIT = 0.15
"""Maximum amount by which a strip's foreground fraction may be below its neighbour's. A strip with a larger deficit is
on the edge of a person, and is not scored."""
MIN_REFINEMENT_MARGIN = -1.1
"""Minimum margin of a lattice point that is refined. An offset of half a lattice step costs about 1.1 of margin."""
HEIGHT_RATIO_RANGE = 0.72, 1.22
"""Range of a person's height relative to the expected height, from a child of eight to a tall adult."""
WINDOW_PADDING_HEIGHTS = 0.04
"""Padding of the integrated region around a window, in body heights, which lets refinement move the window."""
CONVERGENCE_HEIGHTS = 0.05
"""Total displacement of head and foot point, in body heights, below which the second refinement pass is skipped."""
TILE_PX = 8
"""Cell size of the grid on which windows are grouped: about half the width of the smallest window."""
MAX_NOISE_SUM = 255
"""Maximum mask sum (one full pixel) that is trimmed as noise from each side of a group of windows."""

# Clustering (hog_svm.py)

MIN_MARGIN = -0.7
"""Minimum margin of a candidate. Below it, a candidate is too weak even to continue a track at its predicted box."""
DUPLICATE_DISTANCE = 1.0
"""Normalised distance below which two candidates are the same person."""
SIMILAR_COLOUR_DUPLICATE_DISTANCE = 1.7
"""Normalised distance below which two candidates with similar colours are the same person."""
SIMILAR_COLOUR_DISTANCE = 0.3
"""Bhattacharyya distance below which colours are similar. Two windows on one person have most pixels in common."""

# Colour histograms (colour.py). The bins are coarse because a small figure has few pixels.

HUE_BIN_COUNT = 8
SATURATION_BIN_COUNT = 2
GREY_BIN_COUNT = 6
MIN_HUE_CHROMA = 3.0
"""Chroma magnitude above which a pixel contributes to the hue bins."""
FULL_HUE_CHROMA = 10.0
"""Chroma magnitude above which a pixel contributes only to the hue bins."""
SATURATED_CHROMA = 22.0
"""Chroma magnitude above which a pixel is in the upper saturation bin."""
SAMPLE_COLUMN_COUNT = 6
SAMPLE_ROW_COUNT = 16
"""Number of rows in the sampling grid over the torso and legs. The grid gives about two samples per bin."""

# The detector's input and output (requests.py)

MIN_INPUT_LEVEL = 80.0
"""Mean level towards which a darker crop is brightened. Detectors are trained on well-exposed photos."""
MAX_INPUT_GAIN = 4.0
"""Maximum factor by which a crop is brightened."""
MIN_DETECTOR_MARGIN = -2.2
"""Minimum margin of a detection. At this margin, it can still update the position of an existing track."""
NMS_IOU = 0.5
"""Intersection over union above which two boxes are the same object."""
NESTED_OVERLAP = 0.85
"""Overlap ratio above which a weak box that is inside or around a stronger one is the same object."""
PERSON_PREFERENCE = 0.5
"""Additional margin that another class in the same box needs to suppress a person."""
TRUNCATION_MARGIN = 0.02
"""Distance from a side of the crop, as a fraction of the crop, within which a box counts as truncated."""

# The detector's measurements (detections.py)

THRESHOLD_EVIDENCE = 0.7
"""Evidence of a detection at the detector's threshold."""
MAX_EVIDENCE = 3.0
"""Maximum evidence of one detection."""
FOREGROUND_MARGINS = 0.0, 1.0, 1.5
"""Margin that foreground adds to a person, a near vehicle and an animal. Small detectors have low confidence on animals
and on vehicles from above, so the motion of a non-person object counts as evidence too."""
FULL_EVIDENCE_SIZES_PX = 40, 16, 64
"""Minimum size of a person, a vehicle and an animal in the detector's input for full evidence. At smaller sizes, a car
is misclassified as a person, and a person with their shadow as an animal."""
BACKGROUND_WEIGHT = 30
"""Weight of a colour sample outside the foreground. A sample inside has a weight of 255."""

# Foreground blobs (blobs.py)

MIN_BLOB_PX = 7
"""Minimum area of a blob, in pixels of the half-size working image."""
MAX_BLOB_COUNT = 12
"""Maximum number of blobs per frame. The largest are retained."""
APPENDAGE_FRACTION = 0.3
"""Fraction of a track's box area below which a blob that touches the box is treated as a limb or a shadow."""

# The detector's audit of the HOG-SVM (hog_source.py)

AGREEMENT_IOU = 0.6
"""Intersection over union above which a box of the HOG-SVM matches a box of the detector."""
MIN_AGREEMENT = 0.6
"""Minimum fraction of the detector's recent boxes that the HOG-SVM must match to be used."""
AUDIT_WINDOW = 30
"""Approximate number of boxes in the moving average of the agreement."""
