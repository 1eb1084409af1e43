import csv
import io
import re

import httpx
from playwright.sync_api import expect

from benchmarks.loopback_servers import CREDENTIALS, PASSWORD, find_free_port
from facespan import Gallery
from facespan.server import create_app
from tests.browser import open_checked_page
from tests.server.conftest import ApiClient, run_server
from tests.server.page.steps import click_button, open_route, submit_name_dialog

NAME = "=1+1, <b>Zoë</b>"


def test_visitor_appears_is_named_and_enters_attendance(
    browser_context, sface_gallery_path, video_server, tmp_path
):
    (tmp_path / "cameras.toml").write_text(
        f"cameras.door = {{url = '{video_server}/plain.mp4', keep_days = 2}}\n"
        f"cameras.yard.url = 'rtsp://{CREDENTIALS}@127.0.0.1:{find_free_port()}/live'"
    )
    with Gallery(sface_gallery_path) as gallery:
        gallery.remove("person03")
        app = create_app(gallery, ApiClient.token, cameras=tmp_path / "cameras.toml")
        with run_server(app) as port, open_checked_page(browser_context) as page:
            page.goto(f"http://127.0.0.1:{port}/#token={ApiClient.token}")
            page.get_by_role("link", name="Cameras").click()
            door, yard, attendance = (
                page.get_by_role("region", name=name) for name in ("door", "yard", "Attendance")
            )
            expect(yard).to_contain_text("Connection refused. No faces are stored.")
            expect(door).to_contain_text("The recording has ended.")
            expect(door.get_by_role("listitem")).to_contain_text(["Unknown"])
            gallery._store.events.set_state("yard", "online")  # as another worker would
            expect(yard.get_by_role("status")).to_have_text("Online")

            click_button(door, re.compile("Open the frame"))
            viewer = page.get_by_role("dialog", name="door")
            [face] = gallery.find_faces()
            expect(viewer.get_by_role("listitem")).to_contain_text(face.captured_at[11:])
            expect(viewer.locator(".screen img")).to_be_visible()
            expect(viewer.get_by_role("button", name="Play")).to_have_count(0)
            click_button(viewer, "Close")

            door.get_by_role("button", name="Name the face").click()
            submit_name_dialog(page, NAME)
            expect(door.get_by_role("link")).to_have_text(NAME)
            expect(attendance.get_by_role("cell", name=NAME).first).to_be_visible()
            with page.expect_download() as download:
                click_button(attendance, "Download CSV")
            text = download.value.path().read_text("utf-8-sig")
            assert {row["name"] for row in csv.DictReader(io.StringIO(text))} == {f"'{NAME}"}
            assert PASSWORD[:5] not in page.content()

            open_route(page, "search")
            expect(page.get_by_role("listbox")).to_contain_text(face.captured_at[11:])
            open_route(page, "cameras")
            door.get_by_role("link").click()
            click_button(page, "Remove")
            expect(page.get_by_role("dialog")).to_contain_text("of attendance")
            click_button(page, "Cancel")

            open_route(page, "cameras")
            page.keyboard.press("Control+z")
            expect(attendance).to_contain_text("No enrolled person was seen")
            open_route(page, "people")
            url = f"http://127.0.0.1:{port}/v1/attendance"
            assert httpx.get(url, trust_env=False).status_code == 401
