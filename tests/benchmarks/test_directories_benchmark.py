from benchmarks.speed import directories


def test_zip_download_adds_less_memory_than_one_file(data_directory, tmp_path):
    mebibytes, _, start_peak, peak = directories.measure_zip(tmp_path, 48)
    assert round(mebibytes) == 48
    assert peak - start_peak < directories.FILE_MEBIBYTES
