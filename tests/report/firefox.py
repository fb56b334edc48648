"""Headless Firefox, driven over WebDriver BiDi with the subset of Playwright's API that tests use.

Playwright controls only its own build of Firefox, and Debian ships no geckodriver.
"""

import base64
import json
import re
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect


class FirefoxTab:
    def __init__(self, socket):
        self.socket, self.ids, self.errors, self.mouse = socket, count(), [], self
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        command_id = next(self.ids)
        self.socket.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(timeout=120))).get("id") != command_id:
            if message["params"]["level"] in ("error", "warn"):
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def set_viewport_size(self, size):
        self.send("browsingContext.setViewport", context=self.context, viewport=size)

    def evaluate(self, function):
        """Call a JavaScript function of no arguments, and return its JSON result."""
        expression = f"(async () => JSON.stringify((await ({function})()) ?? null))()"
        target = {"context": self.context}
        reply = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def move(self, x, y):
        self._perform_actions({"type": "pointerMove", "x": round(x), "y": round(y)})

    def click(self, x, y):
        self.move(x, y)
        self._perform_actions(*({"type": f"pointer{kind}", "button": 0} for kind in ("Down", "Up")))

    def pdf(self, format):
        page = {"A4": {"width": 21, "height": 29.7}}[format]
        reply = self.send("browsingContext.print", context=self.context, page=page)
        return base64.b64decode(reply["data"])

    def _perform_actions(self, *actions):
        sources = [{"type": "pointer", "id": "mouse", "actions": actions}]
        self.send("input.performActions", context=self.context, actions=sources)


@contextmanager
def launch_firefox(executable, profile):
    """Yield a tab of a new Firefox, which listens on a free port of 127.0.0.1."""
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # stay offline
    command = [executable, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"ws://127\.0\.0\.1:\d+", line) for line in process.stderr)
            url = next(filter(None, matches))[0]
            with connect(f"{url}/session", max_size=None, proxy=None) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
