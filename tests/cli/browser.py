"""Drives a headless Chromium on local files, by its DevTools protocol over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile

# Only keeps a hang from stopping the other tests.
PATIENCE_SECONDS = 200

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # Its sandbox refuses to run as root, as CI does.
    "--no-zygote",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    # It needs no network, and can name no host.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def find_browser():
    """Ends the test as skipped if there is none, unless PPL_REQUIRE_BROWSER is set."""
    for name in ("chromium", "google-chrome"):
        if path := shutil.which(name):
            return path
    print("these tests need Chromium: apt-get install chromium")
    sys.exit(1 if os.environ.get("PPL_REQUIRE_BROWSER") else 77)


class Browser:
    """One tab. `errors` has what its page threw or complained of, and `requests` what it loaded."""

    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = [find_browser(), *FLAGS, f"--user-data-dir={self.profile.name}", "about:blank"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"HOME": self.profile.name},
        )
        self.unread = b""
        self.calls = 0
        self.session = {}
        self.errors = []
        self.requests = []
        self.loaded = False
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.session = {}
        self.send("Browser.close")
        self.process.communicate(timeout=PATIENCE_SECONDS)
        self.profile.cleanup()

    def send(self, method, **parameters):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters} | self.session
        assert self.process.stdin
        self.process.stdin.write(json.dumps(message).encode() + b"\0")

    def receive(self):
        pipe = self.process.stdout
        assert pipe
        while b"\0" not in self.unread:
            more = select.select([pipe], [], [], PATIENCE_SECONDS)[0] and pipe.read(1 << 20)
            if not more:
                raise RuntimeError("the browser has ended, or doesn't answer")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        method = message.get("method")
        if method in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.errors.append(message["params"])
        elif method == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        elif method == "Page.loadEventFired":
            self.loaded = True
        return message

    def call(self, method, **parameters):
        self.send(method, **parameters)
        while (message := self.receive()).get("id") != self.calls:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def open(self, path, fragment="", width=1400, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self.errors, self.requests, self.loaded = [], [], False
        # The query makes it a new document, even if the file is the last one.
        self.call("Page.navigate", url=f"{path.as_uri()}?{self.calls}{fragment}")
        while not self.loaded:
            self.receive()

    def evaluate(self, expression):
        """Its value, once the page has drawn what it was about to."""
        later = f"new Promise(requestAnimationFrame).then(() => {expression})"
        answer = self.call(
            "Runtime.evaluate", expression=later, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["exceptionDetails"])
        return answer["result"].get("value")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).textContent")

    def press(self, *keys):
        for key in keys:
            typed = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            code = {"Tab": 9, "Enter": 13}.get(key, 0)
            for kind, text in (("keyDown", typed), ("keyUp", "")):
                event = {"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code}
                self.call("Input.dispatchKeyEvent", **event)

    def mouse(self, kind, x, y, **parameters):
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **parameters)

    def drag(self, point, right=0):
        """A click, if it goes nowhere."""
        x, y = point
        self.mouse("mousePressed", x, y, button="left", clickCount=1)
        self.mouse("mouseMoved", x + right, y, button="left")
        self.mouse("mouseReleased", x + right, y, button="left", clickCount=1)

    def screenshot(self):
        """A PNG."""
        self.evaluate("0")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
