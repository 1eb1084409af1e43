def test_find_label_undo_and_erase(api, unenrolled_images):
    api.gallery.index_files(unenrolled_images)
    page = api.get("/v1/faces", params={"unknown": True, "limit": 3}).json()
    last_page = api.get("/v1/faces", params={"limit": 3, "cursor": page["next_cursor"]}).json()
    faces = page["faces"] + last_page["faces"]
    assert (len(faces), last_page["next_cursor"]) == (4, None)
    assert api.get(f"/v1/kept/{faces[0]['file_id']}/faces").json() == faces[:1]

    api.post("/v1/clusters")
    response = api.get("/v1/clusters", params={"limit": 1, "faces": 2})
    [cluster] = response.json()
    assert (cluster["size"], len(cluster["faces"]), response.headers["x-total-count"]) == (
        4,
        2,
        "1",
    )
    body = {"name": "V", "revision": cluster["revision"]}
    api.post(f"/v1/clusters/{cluster['id']}/labels", json=body).raise_for_status()
    person_id, face_id = api.get_person_ids()["V"], faces[0]["face_id"]

    def count_faces():
        return len(api.get("/v1/faces", params={"person": person_id}).json()["faces"])

    change = api.post("/v1/labels", json={"faces": [face_id], "reject": "V"}).json()
    assert (count_faces(), api.get(f"/v1/faces/{face_id}/labels").json()["rejected"]) == (3, ["V"])
    api.put("/v1/labels", json={"labels": change["previous"]}).raise_for_status()
    api.delete("/v1/kept", params={"archive": True})
    api.gallery.index_files(unenrolled_images)
    assert (count_faces(), api.get("/v1/faces/uncertain").json()) == (4, [])

    counts = api.get(f"/v1/people/{person_id}/removal").json()
    assert counts == {"samples": 4, "labels": 4, "faces": 4, "files": 4, "uncertain": []}
    api.delete(f"/v1/people/{person_id}")
    assert api.get("/v1/faces").json()["faces"] == []
    for expected_status, response in [
        (404, api.get("/v1/faces", params={"person": person_id})),
        (404, api.post("/v1/labels", json={"faces": [face_id], "ignore": True})),
        (422, api.post("/v1/labels", json={"faces": [1], "ignore": True, "clear": True})),
        (422, api.get("/v1/faces", params={"path": "/"})),
    ]:
        assert response.status_code == expected_status


def test_request_from_a_stale_view_is_a_conflict(api, unenrolled_images):
    [cluster] = api.gallery.cluster(unenrolled_images)
    face = api.get("/v1/faces").json()["faces"][0]
    request = {"faces": [face["face_id"]], "ignore": True, "expected": [face["labels"]]}
    change = api.post("/v1/labels", json=request).json()
    api.post("/v1/labels", json=request).raise_for_status()  # a repetition changes nothing
    api.gallery.label_face([each.id for each in cluster.faces], "V")
    undo = {"labels": change["previous"], "expected": change["current"]}
    url, seen = f"/v1/clusters/{cluster.id}", {"revision": cluster.revision}
    for response in (
        api.post("/v1/labels", json=request),
        api.put("/v1/labels", json=undo),
        api.post(f"{url}/labels", json={"ignore": True, **seen}),
        api.post(f"{url}/enroll", json={"name": "W", **seen}),
    ):
        assert (response.status_code, response.json()["reason_code"]) == (409, "conflict")
        assert response.json()["error"].endswith("is now named V")
    assert len(api.gallery.samples("V")) == 4
