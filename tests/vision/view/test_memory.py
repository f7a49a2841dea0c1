"""A changed view stays unconfirmed, and routine blackouts stop alerting."""

from itertools import cycle, islice

import numpy as np
import pytest

from stillwatch.vision.view.check import ViewCheck
from stillwatch.vision.view.tuning import ACCEPTANCE_DELAY_S
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import make_decoded_frame
from tests.helpers.disturbances import add_noise, apply_gain, shift_image

[(_, SCENE_IMAGE)] = Scene(0.1, size=(320, 240)).render_frames()
BLACK_IMAGE = np.zeros_like(SCENE_IMAGE)


def feed_images(check, *segments):
    """Feed each (image, duration_s) at 1 fps, and return the reason of each event that started."""
    rng = np.random.default_rng(0)
    images = []
    for image, duration_s in segments:
        images += islice(cycle([add_noise(image, rng, 2) for _ in range(3)]), int(duration_s))
    events = []
    for index, image in enumerate(images):
        events += check.update(make_decoded_frame(index, float(index), image).frame)[1]
    return [event.detail["reason"] for event in events if event.phase == "start"]


@pytest.mark.parametrize(
    "moved_image", [shift_image(SCENE_IMAGE, 40, 0), np.flipud(SCENE_IMAGE)], ids=["shifted", "unrecognised"]
)
def test_moved_view_is_unconfirmed_until_the_original_view_returns(moved_image):
    check = ViewCheck()
    assert feed_images(check, (SCENE_IMAGE, 12), (moved_image, ACCEPTANCE_DELAY_S + 10)) == ["moved"]
    assert check.is_unconfirmed and not check.state_machine.is_blind
    restored_check = ViewCheck(memory=check.memory)
    assert feed_images(restored_check, (moved_image, 15)) == []
    assert restored_check.is_unconfirmed and not restored_check.state_machine.is_blind
    restored_check = ViewCheck(memory=restored_check.memory)
    assert feed_images(restored_check, (moved_image, 3), (SCENE_IMAGE, 10)) == []
    assert not restored_check.is_unconfirmed and restored_check.state_machine.current_state == "clear"


def test_third_blackout_is_classified_as_dark_even_after_a_restart():
    check = ViewCheck()
    assert (
        feed_images(
            check, (SCENE_IMAGE, 12), (BLACK_IMAGE, 10), (SCENE_IMAGE, 12), (BLACK_IMAGE, 10), (SCENE_IMAGE, 12)
        )
        == ["covered"] * 2
    )
    restored_check = ViewCheck(memory=check.memory)
    assert feed_images(restored_check, (SCENE_IMAGE, 12), (BLACK_IMAGE, 20)) == []
    assert restored_check.state_machine.confirmed_state == "dark"


@pytest.mark.parametrize("cover_luma", [12, 90])
def test_translucent_cover_raises_an_event_regardless_of_the_blackout_count(cover_luma):
    blackout_segments = [(SCENE_IMAGE, 12), (BLACK_IMAGE, 10)]
    cover_segments = [(SCENE_IMAGE, 12), (np.full_like(SCENE_IMAGE, cover_luma), 10)]
    assert feed_images(ViewCheck(), *blackout_segments * 3, *cover_segments * 3) == ["covered"] * 5


def test_dusk_does_not_count_as_a_blackout():
    check = ViewCheck()
    dusk_segments = [(apply_gain(SCENE_IMAGE, 0.9**step), 1) for step in range(60)]
    assert feed_images(check, (SCENE_IMAGE, 12), *dusk_segments, (SCENE_IMAGE, 12)) == []
    assert check.memory.blackout_count == 0
