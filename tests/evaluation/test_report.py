import os
import shutil

import pytest
from jinja2 import UndefinedError
from PIL import Image
from playwright.sync_api import sync_playwright

import facespan
from facespan.evaluation import labels
from tests.browser import open_checked_page

NAME, FILE = '<img src=x onerror="alert(1)">{{7*7}}', "\"><b>&amp;'.jpg"


def test_report_renders_open_set_labels_with_strict_undefined(
    dataset_directory, engine_file, tmp_path, monkeypatch
):
    report = tmp_path / "report.html"
    options = {"enroll": "frontal-01*", "probe": "frontal-02*", "draws": 3, "report": report}
    facespan.evaluate(dataset_directory, engine_file, **options)
    html = report.read_text()
    for expected in ("Strangers named (FPIR)", "FNIR at rank 1", "FNIR against FPIR"):
        assert expected in html

    # The default Undefined would render a missing label as an empty string.
    monkeypatch.setitem(labels.PROTOCOL_LABELS, "single", ("Title without a description",))
    with pytest.raises(UndefinedError):
        facespan.evaluate(dataset_directory, engine_file, **options)


def test_report_is_self_contained_and_escapes_user_text(
    find_program, dataset_directory, engine_file, tmp_path
):
    directory, report = tmp_path / "<i>club", tmp_path / "report.html"
    shutil.copytree(dataset_directory, directory, ignore=shutil.ignore_patterns("profile-*"))
    markup_directory = (directory / "001").rename(directory / NAME)
    (directory / "002" / "frontal-03.jpg").rename(markup_directory / FILE)
    Image.new("RGB", (200, 200), "grey").save(markup_directory / os.fsdecode(b"wall\xff.jpg"))
    (markup_directory / "<u>.jpg").write_bytes(b"damaged")
    report.write_text('<meta name="generator" content="facespan evaluate">an earlier report')
    facespan.evaluate(
        directory, engine_file, protocols="open-set", enroll="*-01*", draws=6, report=report
    )
    assert report.stat().st_mode & 0o077 == 0

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium")) as browser,
        open_checked_page(browser) as page,
    ):
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(report.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert page.locator("script, i, u, [onerror]").count() == 0
        assert "<i>club" in page.title()
        worst = page.locator(".card").first
        assert f"{NAME}/{FILE}" in worst.inner_text()
        assert "Named as 002" in worst.inner_text()
        assert worst.locator("img").count() == 2
        assert page.locator(".plots img").count() == 4
        assert page.locator("#no-face img").count() == 1
        assert "<u>.jpg" in page.inner_text("#unreadable")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 50)")
        assert page.evaluate("document.documentElement.scrollWidth") == 400
