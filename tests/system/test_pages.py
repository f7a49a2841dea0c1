"""Browser tests of the fit's report, and of `review` in the History screen."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from selenium.webdriver.support.select import Select

from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd, create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.brokers import wait_until
from tests.helpers.browser import (
    MARKUP,
    assert_responsive_layout,
    emulate_screen,
    find_element,
    get_texts,
    launch_chromium,
    needs_chromium,
)
from tests.helpers.commands import parse_messages, run_stillwatch, run_trainer, write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.scripts import CAR, make_actor

pytestmark = [pytest.mark.slow, needs_chromium]
FULL_FRAME_POLYGON = [[0, 0], [1, 0], [1, 1], [0, 1]]


@pytest.fixture
def browser(tmp_path):
    with launch_chromium(tmp_path) as driver:
        yield driver


@contextmanager
def open_review(browser, *arguments):
    """Run `stillwatch-trainer review` with `arguments`, and open its page. On exit, assert that it stops cleanly."""
    command = [sys.executable, "-m", "stillwatch_trainer", "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            browser.get(process.stdout.readline().strip())
            wait_until(lambda: get_texts(browser, "#clips"))
            yield
            browser.get("about:blank")
        finally:
            process.terminate()
    assert process.returncode == 0


def click_element(browser, selector):
    """Click the element that matches `selector`, once it exists."""
    wait_until(lambda: get_texts(browser, selector))
    element = find_element(browser, selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def get_labels(directory):
    return [(span.kind, span.start_s, span.verdict) for span in read_labels(directory / "labels.csv")]


def test_report_escapes_names_and_omits_masked_samples(square_directory, tmp_path, browser):
    fit_model(
        [square_directory / "ordinary.mp4"], tmp_path / MARKUP, settings=WatchSettings(privacy=[FULL_FRAME_POLYGON])
    )
    browser.get((tmp_path / MARKUP / "report.html").as_uri())
    assert MARKUP in find_element(browser, "h1").text
    assert not browser.find_elements("css selector", ".samples img")
    assert (square_directory / "model/report.html").stat().st_size < 5e6
    assert_responsive_layout(browser)


def test_review_plays_event_with_subject_and_marks_missed_event(square_directory, tmp_path, browser):
    clip = shutil.copy(square_directory / "escape.mp4", tmp_path / f"={MARKUP}.mp4")
    emulate_screen(browser, "phone")
    with open_review(browser, clip, "--model", square_directory / "model", "--out", tmp_path / "review"):
        click_element(browser, ".entry-link")
        wait_until(lambda: get_texts(browser, ".subject"))
        assert clip.name in get_texts(browser, ".chip")
        assert not browser.find_elements("css selector", "img[src=x]")
        click_element(browser, "[data-verdict=no]")
        wait_until(lambda: "--labels" in "".join(get_texts(browser, "#advice")))
        assert [verdict for *_, verdict in get_labels(tmp_path / "review")].count("no") == 1

        click_element(browser, ".back")
        click_element(browser, "#clips summary")
        click_element(browser, "#clips a")
        wait_until(lambda: browser.execute_script("return getElement('whole-clip')?.readyState"))
        browser.execute_script("getElement('whole-clip').currentTime = 1.5")
        Select(find_element(browser, "#missed-kind")).select_by_visible_text("Something is left behind")
        click_element(browser, "#mark")
        wait_until(lambda: "it was not detected" in "".join(get_texts(browser, "#entry .suppression")))
        assert ("object_left", 1.5, "yes") in get_labels(tmp_path / "review")
        assert_responsive_layout(browser)


def save_cart_clip(path, seed, distance_m, speed_m_s):
    crowd = create_milling_crowd(6, 14, seed)
    cart = make_actor(CAR, 4, (-14.0, distance_m), (14.0, distance_m), speed_m_s=speed_m_s)
    return Scene(14, [*crowd, cart]).save(path)


def test_refit_suppresses_rejected_event_and_retains_true_positive(square_directory, tmp_path, browser):
    reviewed_cart_clip = save_cart_clip(tmp_path / f"={MARKUP}.mp4", seed=11, distance_m=26.0, speed_m_s=4.0)
    held_out_cart_clip = save_cart_clip(tmp_path / "second.mp4", seed=12, distance_m=25.5, speed_m_s=4.1)
    reviewed_escape_clip = shutil.copy(square_directory / "escape.mp4", tmp_path)
    held_out_escape_clip = Scene(9, create_escaping_crowd(6, 6, seed=13)).save(tmp_path / "new.mp4")
    original_model = square_directory / "model"
    refitted_model = tmp_path / "model"

    def detect_anomalies(clip, model_directory):
        return parse_messages(run_stillwatch("replay", clip, "--model", model_directory), "anomaly")

    assert detect_anomalies(held_out_cart_clip, original_model)
    with open_review(browser, reviewed_cart_clip, reviewed_escape_clip, "--model", original_model, "--out", tmp_path):
        for number, text in enumerate(wait_until(lambda: get_texts(browser, ".entry")), 1):
            button_selector = f".entry:nth-child({number}) [data-verdict={'no' if MARKUP in text else 'yes'}]"
            click_element(browser, button_selector)
            wait_until(lambda selector=button_selector: get_texts(browser, f"{selector}[aria-pressed=true]"))
    assert {verdict for *_, verdict in get_labels(tmp_path)} >= {"yes", "no"}
    training_clips = [reviewed_cart_clip, square_directory / "ordinary.mp4", reviewed_escape_clip]
    fit_result = run_trainer("fit", *training_clips, "--labels", tmp_path / "labels.csv", "--out", refitted_model)
    assert fit_result.returncode == 0, fit_result.stderr
    assert not detect_anomalies(held_out_cart_clip, refitted_model)
    assert 6 < detect_anomalies(held_out_escape_clip, refitted_model)[0]["raised_s"] < 8


def test_review_works_with_detector_and_no_model(square_directory, tmp_path, browser):
    site = write_site(
        tmp_path, "mqtt://127.0.0.1", yard={"source": "a.mp4", "zones": {"all": {"points": FULL_FRAME_POLYGON}}}
    )
    options = ("--detector", get_default_detector(), "--site", site, "--out", tmp_path)
    with open_review(browser, square_directory / "escape.mp4", *options):
        assert wait_until(lambda: get_texts(browser, ".entry-link"))[0] == "Person entered all"
