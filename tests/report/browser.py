"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import subprocess
import tempfile
from base64 import b64decode
from contextlib import contextmanager
from itertools import count

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
    "--mute-audio",
    "--remote-debugging-pipe",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session = process, count(1), b"", {}
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            block = self._process.stdout.read1(1 << 20)
            assert block, "Chromium has quit"
            self._unread += block
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        number = next(self._numbers)
        self._process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params, **self._session}).encode()
        )
        self._process.stdin.write(b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path, width, height=900, scale=1, scheme="light"):
        self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=scale, mobile=False
        )
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def click(self, selector):
        x, y = self.evaluate(
            f"""(element => {{
                element.scrollIntoView();
                const box = element.getBoundingClientRect();
                return [box.x + box.width / 10, box.y + box.height / 2];
            }})(document.querySelector({json.dumps(selector)}))"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def photograph(self, height=None):
        """The top of the page, or all of it, as a PNG."""
        # Players lay out their buttons a moment after the page has loaded.
        self.evaluate("new Promise(resolve => setTimeout(resolve, 2000))")
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height or whole, "scale": 1}
        return b64decode(self.send("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])


@contextmanager
def chromium(program="chromium"):
    # Chromium listens on descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [*shell, program, *FLAGS, f"--user-data-dir={profile}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()
