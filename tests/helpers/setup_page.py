"""Runner for the setup command, and a page object that drives its page in Chromium."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from tests.helpers.brokers import wait_until
from tests.helpers.browser import find_element, get_texts, press_keys

parametrize_screens = pytest.mark.parametrize(("screen", "pointer_type"), [("desktop", "mouse"), ("phone", "touch")])


@contextmanager
def run_setup_server(site_path):
    """Yield the page's URL. Stderr is written to `setup.log`, beside the directory of `site_path`."""
    command = [sys.executable, "-m", "stillwatch_trainer", "setup", "--site", site_path]
    log_path = site_path.parent.with_name("setup.log")
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, text=True) as process,
    ):
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0 and "Traceback" not in log_path.read_text(), log_path.read_text()


class SetupPage:
    """Page object whose actions wait for the server's response, unless `should_wait` is False.

    `pointer_type` is "mouse" or "touch".
    """

    def __init__(self, browser, url, pointer_type="mouse"):
        self.browser = browser
        self.pointer_type = pointer_type
        self.should_wait = True
        browser.get(url)
        self.wait_for_text("#tabs", "Device")

    def get_text(self, selector):
        return "\n".join(get_texts(self.browser, selector))

    def wait_for_text(self, selector, expected_text, timeout_s=90):
        wait_until(lambda: expected_text in self.get_text(selector), timeout_s)

    def wait_for_element(self, selector):
        """Return the first match of `selector` once it exists, scrolled into view."""
        wait_until(lambda: get_texts(self.browser, selector))
        element = find_element(self.browser, selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def wait_until_idle(self):
        if self.should_wait:
            wait_until(lambda: self.browser.execute_script("return !pendingEdits.length && !isSaving"), 300)

    def get_values(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.value)"
        return self.browser.execute_script(script, selector)

    def has_focus(self, selector):
        return self.browser.execute_script("return document.activeElement.matches(arguments[0])", selector)

    def click_element(self, selector):
        self.wait_for_element(selector).click()
        self.wait_until_idle()

    def double_click_element(self, selector):
        actions = ActionBuilder(self.browser, PointerInput(self.pointer_type, self.pointer_type), duration=0)
        actions.pointer_action.move_to(self.wait_for_element(selector))
        actions.pointer_action.pointer_down().pointer_up().pause(0.1).pointer_down().pointer_up()
        actions.perform()
        self.wait_until_idle()

    def type_text(self, selector, text):
        """Replace the text of a field, and leave the focus in it."""
        self.wait_for_element(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, text)

    def enter_text(self, selector, text):
        self.type_text(selector, text + Keys.TAB)
        self.wait_until_idle()

    def submit_form(self, card_selector, **fields):
        for name, text in fields.items():
            self.enter_text(f"{card_selector} [name={name}]", text)
        self.click_element(f"{card_selector} form .submit")

    def select_option(self, selector, text):
        Select(self.wait_for_element(selector)).select_by_visible_text(text)
        self.wait_until_idle()

    def open_tab(self, title):
        self.click_element(f"#tabs button:nth-child({get_texts(self.browser, '#tabs button').index(title) + 1})")

    def drag_pointer(self, *positions):
        """Press at the first of `positions`, in fractions of the image, and release at the last. One is a click."""
        stage = self.wait_for_element("#stage")
        bounds = self.browser.execute_script("return arguments[0].getBoundingClientRect()", stage)
        actions = ActionBuilder(self.browser, PointerInput(self.pointer_type, self.pointer_type), duration=0)
        for index, (x, y) in enumerate(positions):
            actions.pointer_action.move_to_location(
                bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"]
            )
            if index == 0:
                actions.pointer_action.pointer_down()
        actions.pointer_action.pointer_up()
        actions.perform()
        self.wait_until_idle()

    def draw_shape(self, group, *corners, should_finish=True, should_alert=True):
        """Draw a shape through `corners`. `should_alert` answers the question that a new line asks."""
        self.wait_for_element("#stage")
        self.click_element(f"[data-group={group}]")
        for corner in corners:
            self.drag_pointer(corner)
        if should_finish and group == "lines":
            self.click_element("#alert-line" if should_alert else "#count-line")
        elif should_finish:
            self.click_element("#finish")

    def press_keys(self, *keys):
        press_keys(self.browser, *keys)
        self.wait_until_idle()

    def save_site(self):
        self.click_element("#save")
        assert self.get_text("#save-status") == "Saved", self.get_text("#notices")
