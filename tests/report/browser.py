"""Headless Chromium, kept off the network and driven over WebDriver."""

import base64
import http.client
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.nightly.hooks import wait_for

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, port, options):
        self._port, self._root = port, "/session"
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"}}
        self._root += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path, method="POST", **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=180)) as connection:
            connection.request(method, self._root + path, json.dumps(body) if method == "POST" else None)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, path, width=1160, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("/goog/cdp/execute", cmd="Emulation.setEmulatedMedia", params={"features": features})
        self.requests()
        self.call("/url", url=path.as_uri())
        self.wait_until(f"location.href == {json.dumps(path.as_uri())}")

    def wait_until(self, condition):
        """On a busy host, chromedriver may return while a page is still being parsed."""
        wait_for(lambda: self.evaluate(f"({condition}) && document.readyState == 'complete'"))

    def evaluate(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])

    def click(self, selector):
        (element,) = self.call("/element", using="css selector", value=selector).values()
        self.call(f"/element/{element}/click")

    def complaints(self):
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def requests(self):
        """What was asked for since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.call("/se/log", type="performance")]
        return [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot", "GET"))


@contextmanager
def start_browser(profile):
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    options = {"binary": binary, "args": [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * as_root]}
    with subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(
                match[1] for line in process.stdout if (match := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(int(port), options)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            process.terminate()
