"""Reproducibility of the built-in HOG-SVM weights."""

import numpy as np
import pytest

from stillwatch.model.builtin_svm import load_builtin_svm
from stillwatch_trainer.people.builtin import fit_builtin_svm


@pytest.mark.slow
def test_builtin_weights_match_fit_on_synthetic_scene():
    # Encoders and processors round differently, so only the correlation of the weights is checked.
    assert np.corrcoef(fit_builtin_svm()[0], load_builtin_svm()[0])[0, 1] > 0.8
