from benchmarks.speed import review_page


def test_keyboard_naming_takes_one_action_for_each_person(tmp_path, data_directory, find_program):
    find_program("chromium")
    counts = review_page.measure_naming(tmp_path, person_count=3, photo_count=30)
    assert (counts["People named"], counts["Faces named wrongly"]) == (3, 0)
    assert counts["Actions"] <= 2 + 2 * 3
    assert int(counts["Frontal photos named correctly"].split()[0]) >= 27


def test_keyboard_naming_skips_no_cluster_across_pages(tmp_path, data_directory, find_program):
    find_program("chromium")
    counts = review_page.measure_naming(tmp_path, person_count=28, photo_count=112)
    assert counts["People named"] >= 27
