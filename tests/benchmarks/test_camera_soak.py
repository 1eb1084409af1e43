"""The soak's deployment with one short passage, an outage of the broker and SIGTERM."""

from benchmarks.loopback_servers import PASSWORD, USER, wait_until
from benchmarks.robustness.camera_soak import Deployment


def test_each_receiver_gets_each_event_once(
    rtsp_server, ffmpeg, find_program, input_cases_directory, sface_gallery_path, tmp_path
):
    find_program("mosquitto")
    source = input_cases_directory / "plain.mp4"
    video = ffmpeg("door.mp4", "-i", source, "-r", 10, "-g", 3, "-preset", "ultrafast")
    camera = rtsp_server.create_camera("door", video)
    typed_password = PASSWORD.replace("%", "%25")  # with a literal @ and #
    tables = {
        "door": {"url": f"rtsp://{USER}:{typed_password}@127.0.0.1:{rtsp_server.port}/door"},
        "yard": {"url": camera.url.replace("%23", "wrong")},
    }
    with camera, Deployment(tmp_path, sface_gallery_path, tables) as deployment:
        wait_until(lambda: deployment.list_events("mqtt", type="provisional"))
        deployment.broker.stop()
        wait_until(lambda: deployment.list_events("sse", camera="yard"))
        door, yard = deployment.http.get("/v1/cameras").json()
        assert (door["state"], yard["state"]) == ("online", "offline")
        assert "401" in yard["error"]
        assert deployment.find_passwords() == []
        deployment.broker.start()
        assert deployment.stop_service() == 0  # with an open event stream and an open track
        wait_until(lambda: deployment.list_events("mqtt", error="the service was stopped"))

    events = deployment.list_events(camera="door")
    assert [event["type"] for event in events] == ["online", "provisional", "sighting", "offline"]
    assert {(e["name"], e["sighting_id"]) for e in events[1:3]} == {("person03", events[1]["id"])}
    ids = {name: [e["id"] for e in deployment.list_events(name)] for name in deployment.received}
    assert ids["webhook"] == ids["mqtt"] == [1, 2, 3, 4, 5]
    assert ids["sse"] == [1, 2, 3]
    assert {f"site/faces/door/{event['type']}" for event in events} < deployment.topics
    log = (tmp_path / "service.log").read_text()
    assert "Traceback" not in log and "timeout graceful shutdown exceeded" not in log
