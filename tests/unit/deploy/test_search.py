from tests.deployment.harness import probe


def test_the_search_covers_what_a_container_is_given_and_not_its_image(tmp_path, monkeypatch):
    assert "/" not in probe.given_to_the_container()
    assert {"/dev", "/tmp"} <= set(probe.given_to_the_container())
    (tmp_path / "folder").mkdir()
    for name in ("folder/a", "mounted-file", "image-file"):
        (tmp_path / name).write_text("the-needle")
    given = [str(tmp_path / "folder"), str(tmp_path / "mounted-file")]
    monkeypatch.setattr(probe, "given_to_the_container", lambda: given)
    assert sorted(probe.search({"n": "the-needle"}, 0)["n"]) == [f"{given[0]}/a", given[1]]
