"""The public HTTP contract: the OpenAPI description, metric labels and logged operations.

After an intended addition, update the snapshot with ``python -m tests.server.test_openapi``.
"""

import json
import logging
import re
from pathlib import Path

import pytest

from facespan.collection.search import FaceQuery
from facespan.server import create_app
from facespan.server.responses import JSONResponse

SNAPSHOT_PATH = Path(__file__).with_name("openapi_snapshot.json")


def remove_prose(node):
    if isinstance(node, list):
        return [remove_prose(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: remove_prose(value)
        for key, value in node.items()
        if not (key in ("description", "summary", "title") and isinstance(value, str))
    }


def extract_contract(openapi):
    """Return the operations, schemas and security settings in one flat dictionary."""
    operations = {
        f"{method.upper()} {path}": operation
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }
    components = openapi["components"]
    security = {"security": openapi["security"], "securitySchemes": components["securitySchemes"]}
    return remove_prose(operations | components["schemas"] | security)


def test_openapi_description_matches_snapshot():
    contract = extract_contract(create_app(None, "token").openapi())
    assert contract == json.loads(SNAPSHOT_PATH.read_text())


def test_metric_labels_are_the_operation_ids(api):
    expected = {"openapi", "page", "other"}
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            api.request(method, re.sub(r"\{\w+\}", "999", path))
            expected.add(operation["operationId"])
    api.get("/")
    api.get("/unknown")
    assert set(re.findall(r'route="(\w+)"', api.get("/metrics").text)) == expected


def test_log_contains_only_mutations_and_failures(api, input_cases_directory, caplog):
    caplog.set_level(logging.INFO, "facespan.server")
    image = input_cases_directory / "blank.jpg"
    api.post_files("identify", image)
    api.post("/v1/verify", files={"a": image.read_bytes(), "b": image.read_bytes()})
    api.get("/v1/people")
    api.post("/v1/identify")
    api.delete("/v1/kept")
    api.get("/health")  # the previous request is logged after its response
    entries = [record.args[:2] for record in caplog.records if record.name == "facespan.server"]
    assert entries == [("identify", 422), ("clear", 204)]


def test_json_response_rejects_a_record_without_a_schema():
    with pytest.raises(TypeError, match="got FaceQuery"):
        JSONResponse(FaceQuery())


if __name__ == "__main__":
    contract = extract_contract(create_app(None, "token").openapi())
    lines = [
        f"{json.dumps(key)}: {json.dumps(contract[key], sort_keys=True)}"
        for key in sorted(contract)
    ]
    SNAPSHOT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
