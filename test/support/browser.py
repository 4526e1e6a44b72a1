"""Drive the page in headless Chromium through Selenium."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service

CHROMIUM_PATH = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
CHROMEDRIVER_PATH = shutil.which("chromedriver")
# These restrict the browser's traffic to loopback.
_CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    *("--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


class Browser:
    """A Chromium instance with one tab."""

    def __init__(
        self,
        profile_directory: Path,
        viewport_size: tuple[int, int] = (1280, 800),
        is_mobile: bool = False,
    ) -> None:
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM_PATH
        for flag in (*_CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        width, height = viewport_size
        device_metrics = {
            "width": width,
            "height": height,
            "pixelRatio": 1,
            "touch": is_mobile,
            "mobile": is_mobile,
        }
        options.add_experimental_option("mobileEmulation", {"deviceMetrics": device_metrics})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options=options, service=Service(CHROMEDRIVER_PATH))

    def __enter__(self) -> Browser:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type:
            print(f"Page text:\n{self.get_text()}")
        self.driver.quit()

    def get_text(self, selector: str = "body") -> str:
        """Return the rendered text of an element, or '' if it is hidden."""
        script = "return arguments[0].offsetHeight ? arguments[0].innerText : ''"
        return self.driver.execute_script(script, self.find_element(selector))

    def find_element(self, selector: str) -> Any:
        """Return the first element that matches the CSS `selector`."""
        return self.driver.find_element("css selector", selector)

    def click_control(self, prefix: str) -> None:
        """Click the first visible button, label or link whose text starts with `prefix`."""
        controls = self.driver.find_elements("css selector", "button, label, summary, a")
        next(control for control in controls if control.text.strip().startswith(prefix)).click()

    def tap_preview(self, position: tuple[float, float]) -> None:
        """Tap the preview at `position`, in normalized coordinates."""
        self.drag_on_preview(position, position)

    def drag_on_preview(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        """Drag on the preview from `start` to `end`, in normalized coordinates."""
        preview = self.find_element("#preview")
        actions = ActionChains(self.driver, duration=0)
        self.driver.execute_script("scrollTo(0, 0)")
        size = preview.size

        def move_pointer(x: float, y: float) -> None:
            offset = round((x - 0.5) * size["width"]), round((y - 0.5) * size["height"])
            actions.move_to_element_with_offset(preview, *offset)

        move_pointer(*start)
        actions.click_and_hold()
        move_pointer(*end)
        actions.release().perform()

    def get_script_errors(self) -> list[str]:
        """Return the console's errors, except those of failed network requests."""
        return [
            entry["message"]
            for entry in self.driver.get_log("browser")
            if entry["level"] == "SEVERE" and entry["source"] != "network"
        ]
