"""Two servers on one PostgreSQL gallery."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from threading import Event

from facespan import Gallery
from facespan.server import create_app
from tests.server.conftest import ApiClient, run_server
from tests.storage.servers import PASSWORD


def test_database_restart_returns_503_and_loses_no_acknowledged_enrollment(
    postgres, engine_file, input_cases_directory
):
    url, stop_event, responses = postgres.new_schema(), Event(), ([], [])

    def enroll_repeatedly(server_index):
        for step in count():
            if stop_event.wait(0.01):
                return
            name = {"name": f"{server_index}-{step}"}
            responses[server_index].append(
                clients[server_index].post_files("enroll", image, data=name, force=True)
            )

    def wait_for_status_from_both(status):
        start_indices = [len(server_responses) for server_responses in responses]
        for server_responses, start in zip(responses, start_indices, strict=True):
            ApiClient.wait_until(
                lambda items=server_responses, start=start: (
                    status in [item.status_code for item in items[start:]]
                )
            )

    with ExitStack() as stack:
        image, clients = input_cases_directory / "clean.jpg", []
        for _ in responses:
            gallery = stack.enter_context(Gallery(url, engine_file))
            port = stack.enter_context(run_server(create_app(gallery, ApiClient.token)))
            clients.append(stack.enter_context(ApiClient(port, gallery, url, None)))
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(enroll_repeatedly, server_index) for server_index in range(2)]
            try:
                wait_for_status_from_both(200)
                postgres.stop("immediate")
                try:
                    wait_for_status_from_both(503)
                finally:
                    postgres.start()
                wait_for_status_from_both(200)
            finally:
                stop_event.set()
        assert [job.result() for job in futures] == [None, None]
        all_responses = [*responses[0], *responses[1]]
        assert {response.status_code for response in all_responses} == {200, 503}
        assert all(
            a.json()["reason_code"] == "gallery_unavailable" for a in all_responses if a.is_error
        )
        assert not any(PASSWORD in response.text for response in all_responses)
        acknowledged = {
            response.json()["name"] for response in all_responses if response.is_success
        }
        assert (
            acknowledged <= clients[0].get_person_ids().keys() == clients[1].get_person_ids().keys()
        )
