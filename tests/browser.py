"""Headless Chromium, driven by ChromeDriver, which can reach nothing but this machine."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.servers import HOST, program, wait_for

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + (("--no-sandbox",) if os.geteuid() == 0 else ()):  # as root it does not start otherwise
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def pose(browser, width, height, scheme="light", scale=1):
    """As a screen of this size and colour scheme."""
    screen = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )


def text(browser):
    return browser.execute_script("return document.body?.innerText ?? ''")


def count(browser, selector):
    return len(browser.find_elements(By.CSS_SELECTOR, selector))


def press(browser, verdict, then):
    browser.find_element(By.CSS_SELECTOR, f"button[value={verdict}]").click()
    wait_for(lambda: then in text(browser), then)
