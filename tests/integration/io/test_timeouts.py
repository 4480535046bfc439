def test_an_invalid_item_fails_the_start_of_the_service(oko):
    assert "invalid item 'past=5'" in oko.run_expecting_error("up", env={"OKO_TIMEOUTS": "past=5"})
