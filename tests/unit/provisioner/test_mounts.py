import posixpath
from pathlib import PurePosixPath as Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.provisioner.errors import ApiError
from sandgate.provisioner.mounts import plan_mounts
from sandgate.provisioner.request import CreateRequest
from sandgate.provisioner.settings import Storage
from tests.unit.provisioner.gateway import BASE, LARK, gateway_mounts, mount, request

STORAGE = Storage(gateway_path=BASE, sub_path="deer-flow", skills_claim=False)
SKILLS = ("public", "custom", "legacy", "integrations")


def plan(*mounts, storage=STORAGE, **fields):
    return plan_mounts(request(extra_mounts=mounts, **fields), storage)


def test_the_gateways_mounts_are_split_between_sandbox_and_credentials():
    planned = plan(*gateway_mounts())
    assert set(map(str, planned.read_only)) == {
        "/mnt/acp-workspace",
        *(f"/mnt/skills/{name}" for name in SKILLS),
    }
    assert list(planned.credentials) == ["config", "config/locks", "data"]


def test_all_four_skill_folders_are_there_unasked():
    assert list(map(str, plan(skills_container_path="/opt/skills/").read_only.values())) == [
        "skills_view/public",
        *(f"users/ann/skills_view/{name}" for name in SKILLS[1:]),
    ]


def test_a_threads_own_skill_views_replace_the_derived_ones_and_the_skills_claim():
    views = [mount(f"users/ann/threads/thread/skills_view/{name}", f"/mnt/skills/{name}") for name in SKILLS]
    with_claim = STORAGE.model_copy(update={"skills_claim": True})
    assert plan(storage=with_claim).skills_claim_at == Path("/mnt/skills")
    assert plan(storage=with_claim).read_only == {}
    for planned in (plan(*views), plan(*views, storage=with_claim)):
        assert planned.skills_claim_at is None
        assert all("threads" in source.parts for source in planned.read_only.values())


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("users/bob/skills_view/custom", "/mnt/skills/custom", "neither this user's"),
        ("users/anna/skills_view/custom", "/mnt/skills/custom", "neither this user's"),
        ("users/ann/../bob/skills_view", "/mnt/skills/custom", "'..'"),
        ("data", "/mnt/acp-workspace", "neither this user's"),
        ("", "/mnt/acp-workspace", "holds credentials"),
        ("users", "/mnt/acp-workspace", "holds credentials"),
        ("users/ann/", "/mnt/acp-workspace", "holds credentials"),
        ("users//ann/./integrations/lark-cli/data", "/mnt/skills/custom", "holds credentials"),
        ("users/ann/integrations/lark-cli/data", f"{LARK}/runtime", "holds credentials"),
        ("users/bob/integrations/lark-cli/data", f"{LARK}/data", "not this user's credential"),
        ("users/ann/integrations/lark-cli/config", f"{LARK}/data", "not this user's credential"),
        ("users/ann/threads/t/user-data/workspace/link", "/mnt/acp-workspace", "symlink"),
        ("users/ann/threads/t/acp-workspace/link", "/mnt/acp-workspace", "symlink"),
        ("users/ann/skills_view/custom", "/etc", "container_path"),
        ("users/ann/skills_view/custom", "/mnt/skills/custom/../../user-data", "container_path"),
    ],
)
def test_refused_mounts(source, target, reason):
    with pytest.raises(ApiError, match=f"extra_mounts.0.*{reason}") as refusal:
        plan(mount(source, target))
    assert refusal.value.status == 400


def test_a_path_beside_the_base_and_a_repeated_target_are_refused():
    with pytest.raises(ApiError, match="outside"):
        plan(mount("users/ann/x", "/mnt/acp-workspace", BASE + "2"))
    with pytest.raises(ApiError, match="twice"):
        plan(mount("users/ann/x", "/mnt/acp-workspace"), mount("users/ann/y", "/mnt/acp-workspace/"))


@pytest.mark.parametrize("root", ["/", "/mnt", "/mnt/user-data/skills", LARK, "//opt", "/opt/../mnt", "/var"])
def test_skills_cannot_cover_another_mount(root):
    with pytest.raises(ApiError, match="skills_container_path"):
        plan(skills_container_path=root)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(["", "users/ann", "users/bob", "skills_view/public"]),
    st.lists(st.sampled_from(["users", "ann", "bob", "integrations", "lark-cli", "..", ".", ""]), max_size=5),
)
def test_no_accepted_source_overlaps_credentials_or_another_user(start, parts):
    try:
        planned = plan(mount("/".join([start, *parts]), "/mnt/acp-workspace"))
    except ApiError:
        return
    source = posixpath.normpath(f"/{planned.read_only[Path('/mnt/acp-workspace')]}").rstrip("/") + "/"
    for private in ("/users/bob/", "/users/ann/integrations/lark-cli/"):
        assert not source.startswith(private) and not private.startswith(source)


@pytest.mark.parametrize(
    "fields",
    [
        {"sandbox_id": "UPPER"},
        {"sandbox_id": "a.sidecar"},
        {"sandbox_id": "a\n"},
        {"sandbox_id": "a" * 47},
        {"thread_id": ".."},
        {"user_id": ""},
        {"extra_mounts": [mount("a", "/b")] * 11},
        {"max_shell_sessions": 0},
        {"broker_policy": {"max_total_token": 5}},
    ],
)
def test_malformed_fields_are_named(fields):
    with pytest.raises(ApiError, match=f"^{next(iter(fields))}"):
        request(**fields)


def test_the_least_request_and_one_with_a_bom():
    parsed = CreateRequest.parse('\ufeff{"sandbox_id": "abc", "thread_id": null}\r\n'.encode())
    assert str(plan_mounts(parsed, STORAGE).user_data) == "users/default/threads/abc/user-data"
