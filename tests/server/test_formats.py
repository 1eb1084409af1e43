def test_identify_reports_each_page_of_a_tiff(api, data_directory):
    path = data_directory / "inputs/regressions/cases/multi_page.tif"
    rows = api.post_files("identify", path).json()
    assert [(row["name"], row["page"]) for row in rows] == [("person03", 1), ("person07", 2)]


def test_damaged_video_does_not_fail_other_uploads(api, data_directory, input_cases_directory):
    cases_directory = data_directory / "inputs" / "regressions" / "cases"
    files = [cases_directory / name for name in ("ycgco.mp4", "annex_b.h264", "animated.gif")]
    response = api.post_files("identify", input_cases_directory / "truncated.mp4", *files)
    names = [row["name"] for row in response.raise_for_status().json()]
    assert names == [None, "person03", "person13", "person11"]


def test_small_motion_jpeg_upload_is_read_as_video(api, data_directory):
    path = data_directory / "inputs" / "regressions" / "cases" / "camera.mjpeg"
    rows = api.post_files("identify", path).raise_for_status().json()
    assert [row["name"] for row in rows] == ["person03", "person15"]
