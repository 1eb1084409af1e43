def test_metadata_is_replaced_and_printed(run_cli, enrolled_gallery_path):
    name = run_cli("people", "--format", "jsonl").rows[0]["name"]
    assert run_cli("metadata", name).rows == [{}]
    assert run_cli("metadata", name, "--set", '{"note": "\\u009b\\u001b"}').code == 0
    for text in ("{", "[]", '{"a": NaN}', "[" * 10**5):
        assert run_cli("metadata", name, "--set", text).code == 2
    result = run_cli("metadata", name)
    assert result.rows == [{"note": "\x9b\x1b"}]
    assert result.out.strip().isprintable()
