"""Headless Chromium, driven through its DevTools pipe: no port is opened, and no driver is needed."""

import base64
import json
import os
import select
import shutil
import subprocess

import pytest

from testbed import wait_for

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-dev-shm-usage --hide-scrollbars --remote-debugging-pipe"
)
_KEY_CODES = {"Tab": 9, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
_PATIENCE = 120


def find_chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program and not os.environ.get("CI"):
        pytest.skip("no chromium on PATH; install it to test the capacity page")
    assert program, "CI has to install chromium"
    return program


class Browser:
    def __init__(self, folder):
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        command = [find_chromium(), *_FLAGS.split(), f"--user-data-dir={folder}", *["--no-sandbox"] * as_root]
        # Chromium reads commands from descriptor 3, and answers on 4.
        redirected = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
        self._process = subprocess.Popen(redirected, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._unread, self._serial, self._tab, self._events = b"", 0, {}, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.terminate()

    def open(self, path, width=1360, height=900, scheme="light"):
        self._tab = {}
        target = self._call("Target.createTarget", url="about:blank")["targetId"]
        self._tab = {"sessionId": self._call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Network", "Runtime", "Log"):
            self._call(f"{domain}.enable")
        self._call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._events = []
        self._call("Page.navigate", url=path.as_uri())
        wait_for(lambda: self.value("location.protocol == 'file:' && document.readyState == 'complete'"), "the page")

    def value(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that are shown."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
        return self.value(f"{shown}.map(e => e.innerText.replace(/\\s+/g, ' '))")

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(f"{element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON()")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for phase in ("mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=phase, button="left", clickCount=1, **middle)

    def press(self, *keys):
        for key in keys:
            for phase in ("keyDown", "keyUp"):
                self._call("Input.dispatchKeyEvent", type=phase, key=key, windowsVirtualKeyCode=_KEY_CODES[key])

    def write(self, text):
        self._call("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    @property
    def requests(self):
        sent = [event["params"] for event in self._events if event["method"] == "Network.requestWillBeSent"]
        return [each["request"]["url"] for each in sent if not each["request"]["url"].startswith("data:")]

    @property
    def complaints(self):
        """Exceptions, and what the content security policy stopped."""
        return [event for event in self._events if event["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")]

    def _call(self, method, **params):
        self._serial += 1
        command = {"id": self._serial, "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._serial:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
