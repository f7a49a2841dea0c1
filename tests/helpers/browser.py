"""Headless Chromium, with desktop and phone emulation."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains

needs_chromium = pytest.mark.skipif(not shutil.which("chromedriver"), reason="chromium-driver is not installed")
SCREEN_SIZES = {"desktop": (1280, 800), "phone": (360, 640)}
MARKUP = "<img src=x onerror=alert(1)> \"&'"
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--window-size=1280,1000",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def launch_chromium(download_directory):
    """Yield a WebDriver, and on exit assert that its console logged no errors."""
    options = webdriver.ChromeOptions()
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(download_directory)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser
        # An external request would violate the pages' Content Security Policy, and be logged as an error.
        # Status 422 is also logged, but is the setup server's expected response to an invalid edit.
        errors = [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
        assert not [message for message in errors if "status of 422" not in message], errors


def emulate_screen(browser, screen, colour_scheme="light"):
    """Set the viewport to `SCREEN_SIZES[screen]` and the preferred colour scheme to `colour_scheme`."""
    width, height = SCREEN_SIZES[screen]
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": screen == "phone"}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": colour_scheme}]}
    )


def assert_responsive_layout(browser):
    """Assert that the page has no horizontal overflow and follows the colour scheme, on a phone and a desktop."""
    for screen, colour_scheme in (("phone", "dark"), ("desktop", "light")):
        emulate_screen(browser, screen, colour_scheme)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= SCREEN_SIZES[screen][0]
        background_colour = browser.execute_script("return getComputedStyle(document.body).backgroundColor")
        assert (background_colour == "rgb(255, 255, 255)") == (colour_scheme == "light")


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def get_texts(browser, selector):
    """Return the text of each match of `selector`, read in one script so that a render cannot intervene."""
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


def press_keys(browser, *keys):
    ActionChains(browser, 0).send_keys(*keys).perform()
