from benchmarks.speed import live


def test_idle_measurement_watches_a_camera(data_directory, rtsp_server, ffmpeg):
    video = ffmpeg("empty.mp4", "-f", "lavfi", "-i", "color=gray:s=96x64:d=1", "-g", 3)
    with rtsp_server.create_camera("empty", video) as camera:
        assert live.measure_idle_cpu(camera.url, decode_only=False, seconds=0.2) > 0
