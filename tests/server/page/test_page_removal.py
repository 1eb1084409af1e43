"""The dialogs that remove a person and move or remove a sample, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.server.page.steps import click_button, expect_notice, open_route, submit_name_dialog


@pytest.mark.real_data("the scores of a trained network")
def test_remove_dialog_shows_uncertain_matches_and_can_keep_faces(page, api, datasets_directory):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image
    photos = sorted((datasets_directory / "cfp" / "002").iterdir())
    api.gallery.enroll("Ada", photos[0])
    api.gallery.index_files([photos[0], *photos[-4:]])
    uncertain_count = len(api.gallery.count_removal("Ada").uncertain)
    assert uncertain_count
    open_route(page, f"people/{api.get_person_ids()['Ada']}")
    click_button(page, "Remove")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("img[src]")).to_have_count(uncertain_count)
    dialog.get_by_label("Keep the indexed faces").check()
    expect(dialog).to_contain_text("All indexed faces stay")
    click_button(dialog, "Remove")
    expect_notice(page, "Removed Ada")
    assert len(api.gallery.find_faces(unknown=True)) == 5


def test_undo_reverses_moves_of_a_last_sample(page, api, unenrolled_images):
    page.expected_errors.append("status of 404")  # an undo can overtake a lazy portrait
    api.gallery.enroll("Ada", unenrolled_images[0])
    api.gallery.set_metadata("Ada", {"badge": 17})
    expected = api.gallery.people()
    for name, target in ("Ada", "New"), ("New", "person03"):
        open_route(page, f"people/{api.get_person_ids()[name]}/samples")
        click_button(page, "Someone else")
        submit_name_dialog(page, target)
        expect_notice(page, f"Moved a sample to {target}")
    for target in "person03", "New":
        page.keyboard.press("Control+z")
        expect_notice(page, f"Undone: Moved a sample to {target}")
    assert (api.gallery.people(), api.gallery.get_metadata("Ada")) == (expected, {"badge": 17})
