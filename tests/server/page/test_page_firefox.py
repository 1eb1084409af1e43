"""The main flows in stock Firefox, which Playwright cannot drive, through Marionette."""

import json
import socket
import subprocess
from itertools import takewhile

import pytest

from tests.server.conftest import ApiClient

ENTER, ESCAPE = "\ue007", "\ue00c"
RECORD_ERRORS = """void ["error", "unhandledrejection", "securitypolicyviolation"].forEach((type) =>
    window.addEventListener(type, (event) => {
        document.body.dataset.error = `${type}: ${event.message ?? event.reason}`;
    }, true))"""


class Marionette:
    """A client of Firefox's WebDriver protocol, whose messages are `length:JSON`."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._read_message()
        self.send_command("NewSession", timeouts={"implicit": 60_000})

    def _read_message(self):
        digits = takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b""))
        return json.loads(self._stream.read(int(b"".join(digits))))

    def send_command(self, name, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert not error, error["message"]
        return result.get("value")

    def find_element(self, selector):
        strategy = "xpath" if selector.startswith("//") else "css selector"
        [element] = self.send_command("FindElement", using=strategy, value=selector).values()
        return element

    def click_element(self, selector):
        self.send_command("ElementClick", id=self.find_element(selector))

    def type_text(self, selector, text):
        self.send_command("ElementSendKeys", id=self.find_element(selector), text=text)

    def evaluate_script(self, expression):
        return self.send_command("ExecuteScript", script=f"return {expression}", args=[])


@pytest.fixture
def firefox(find_program, tmp_path):
    (tmp_path / "user.js").write_text('user_pref("marionette.port", 0);')
    command = [find_program("firefox-esr"), "--headless", "--marionette", "--profile", tmp_path]
    port_file = tmp_path / "MarionetteActivePort"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = ApiClient.wait_until(lambda: port_file.exists() and port_file.read_text())
            with socket.create_connection(("127.0.0.1", int(port))) as connection:
                yield Marionette(connection)
        finally:
            process.terminate()


def test_firefox_uploads_plays_names_views_and_undoes(
    firefox, api, input_cases_directory, unenrolled_images
):
    api.gallery.index_files(unenrolled_images[:3])
    firefox.send_command("Navigate", url=f"{api.url}/#token={api.token}")
    firefox.evaluate_script(RECORD_ERRORS)
    firefox.type_text("input[type=file]", str(input_cases_directory / "hard_cut.mp4"))
    firefox.find_element(".frame video")
    firefox.click_element(".portrait[aria-label^='Show person13']")
    firefox.find_element("//*[@class='label name'][.='person13']")
    firefox.click_element("[aria-label=Play]")
    api.wait_until(lambda: firefox.evaluate_script("document.querySelector('video').ended"))

    firefox.click_element("//a[.='Name unknown faces']")
    firefox.type_text(".cluster input", f"Ada{ENTER}")
    firefox.find_element("//*[.='Named 3 faces as Ada.']")
    firefox.click_element("//a[.='People']")
    firefox.click_element("//a[strong='Ada']")
    firefox.click_element(".tile")
    firefox.find_element("//dialog//*[@class='label name'][.='Ada']")
    firefox.click_element(".viewer [aria-label='Not this person']")
    firefox.find_element("//dialog//*[@class='label name'][.='Unknown']")
    assert len(api.gallery.find_faces(people="Ada")) == 2
    firefox.type_text(".viewer", ESCAPE)
    firefox.click_element("#undo")
    firefox.find_element(".tile:nth-child(3)")
    assert len(api.gallery.find_faces(people="Ada")) == 3
    assert firefox.evaluate_script("document.body.dataset.error") is None
