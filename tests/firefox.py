"""Drives stock Firefox over its Marionette protocol, since Playwright needs a build of its own."""

import contextlib
import json
import os
import socket
import subprocess
import time

LEFT, RIGHT, DOWN, ENTER, ESCAPE, CONTROL = "\ue012\ue014\ue015\ue006\ue00c\ue009"

# With no names looked up and no proxy, a service that is missed here still reaches no other host.
_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.region.network.url": "",
} | dict.fromkeys(
    """app.normandy.enabled app.update.auto browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.safebrowsing.update.enabled datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled datareporting.usage.uploadEnabled
    dom.push.connection.enabled extensions.systemAddon.update.enabled extensions.update.enabled
    media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled toolkit.telemetry.enabled""".split(),
    False,
)


class Firefox:
    """One tab. Elements are named by CSS selectors."""

    def __init__(self, stream):
        self._stream = stream
        self._read()  # Its greeting.
        self.call("NewSession")

    def call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result and result.get("value")

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[])

    def texts(self, selector):
        """What the visible ones say."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText)")

    def wait_for(self, selector, text=""):
        _wait(lambda: any(text in one for one in self.texts(selector)), f"{selector} {text}")

    def click(self, selector):
        [element] = self.call("FindElement", using="css selector", value=selector).values()
        self.call("ElementClick", id=element)

    def press(self, *chords):
        """Each chord's keys go down in turn, and then up."""
        kinds = "keyDown", "keyUp"
        steps = [{"type": kind, "value": key} for keys in chords for kind in kinds for key in keys]
        self.call("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": steps}])

    def _read(self):
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        return json.loads(self._stream.read(int(length)))


@contextlib.contextmanager
def launch(program, profile):
    lines = (f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    # Without this variable, a release ignores the preference for its settings server.
    environment = os.environ | {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=environment) as process:
        try:
            port = profile / "MarionetteActivePort"
            _wait(lambda: port.exists() and port.read_text(), "Firefox")
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 60) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()


def _wait(is_there, what):
    deadline = time.monotonic() + 60
    while not is_there():
        assert time.monotonic() < deadline, f"{what} never came"
        time.sleep(0.05)
