import pytest
from pydantic import ValidationError

from sandgate.egress.rest.route import RestRoute
from sandgate.egress.rest.settings import RestSettings
from sandgate.egress.rules.targets import RouteTarget

HOSTS = {"hosts": ["example.com"]}
WRITE = {"access": "write", "repositories": ["org/app", "team/*"]}
TABLE = {
    "github": (
        WRITE,
        """GET /Org/App.git/info/refs, POST /team/a/git-upload-pack, GET /user,
        GET /repos/org/app/contents/a%20b/c, GET /api/v3/repos/team/a/compare/main...agent/a,
        POST /repos/org/app/issues/1/comments""",
        """GET /org/apps/info/refs, GET /repos/org/other, GET /user/repos, GET /search/code,
        GET /repositories/1, PUT /repos/org/app/contents/a, POST /repos/org/app/git/refs,
        DELETE /repos/org/app/git/refs/heads/a, PUT /repos/org/app/pulls/1/merge,
        POST /repos/org/app/merges, POST /repos/org/app/forks, PATCH /repos/org/app,
        POST /repos/org/app/keys, POST /repos/org/app/actions/runners/registration-token,
        GET /repos/org/app/hooks, POST /repos/org/app/releases, POST /gists, POST /graphql,
        POST /app/installations/1/access_tokens, GET /repos/org/app/contents/%2e%2e/%2e%2e/other,
        POST /org/app.git/info/lfs/objects/batch""",
    ),
    "gitlab": (
        WRITE,
        """GET /api/v4/projects/org%2fapp, GET /api/v4/projects/team%2Fa/repository/files/src%2Fa.py/raw,
        PUT /api/v4/projects/org%2Fapp/merge_requests/1""",
        """GET /api/v4/projects/1, GET /api/v4/projects/team%2Fa%2Fb,
        GET /api/v4/projects/org%2Fapp/variables,
        GET /api/v4/projects/org%2Fapp/pipelines/1/variables,
        PUT /api/v4/projects/org%2Fapp/merge_requests/1/merge,
        PUT /api/v4/projects/org%2Fapp/merge_requests/1%2Fmerge,
        POST /api/v4/projects/org%2Fapp/repository/commits,
        POST /api/v4/projects/org%2Fapp/access_tokens, POST /api/graphql, GET /jwt/auth""",
    ),
    "gitea": (
        WRITE,
        "GET /api/v1/repos/org/app/raw/a, PATCH /api/v1/repos/org/app/pulls/1",
        """GET /api/v1/repos/org/app/actions/runners/registration-token, POST /api/v1/users/a/tokens,
        POST /api/v1/repos/org/app/contents/a, POST /api/v1/repos/org/app/push_mirrors, GET /v2/token""",
    ),
    "npm": (
        {"access": "write"},
        """GET /@a%2fb, GET /@a/b/-/b-1.tgz, GET /a/1.0, POST /-/npm/v1/security/advisories/bulk,
        PUT /@a%2fb""",
        """PUT /-/user/org.couchdb.user:a, POST /-/npm/v1/tokens, GET /-/npm/v1/tokens, DELETE /a/-rev/1,
        PUT /-%2fuser""",
    ),
    "kubernetes": (
        {"access": "write", "namespaces": ["a"]},
        """GET /api/v1/namespaces/a/pods, GET /apis/apps/v1,
        PATCH /apis/apps/v1/namespaces/a/deployments/b/scale""",
        """GET /api/v1/secrets, GET /api/v1/watch/secrets, GET /api/v1/namespaces/a/secrets/b,
        GET /logs/a, GET /api/v1/nodes/a/proxy/pods, GET /api/v1/namespaces/a/services/b/proxy,
        GET /api/v1/namespaces/a%2Fsecrets, POST /api/v1/namespaces/a/serviceaccounts/b/token,
        POST /apis/certificates.k8s.io/v1/certificatesigningrequests,
        POST /apis/rbac.authorization.k8s.io/v1/namespaces/a/rolebindings""",
    ),
}


@pytest.mark.parametrize("preset", TABLE)
def test_what_a_preset_allows(preset):
    settings, allowed, refused = TABLE[preset]
    route = RestRoute("a", RestSettings(preset=preset, **HOSTS, **settings), None)
    assert [line for line in allowed.split(",") if not allows(route, line)] == []
    assert [line for line in refused.split(",") if allows(route, line)] == []


def allows(route, line):
    method, target = line.split()
    path, _, query = target.partition("?")
    return not route.objection(RouteTarget("credential", "a", route, method, path, query))


@pytest.mark.parametrize(
    ("settings", "allowed", "refused"),
    [
        (
            {"preset": "gitea"},
            "GET /a/b/info/refs?service=git-upload-pack",
            "GET /a/b/info/refs?service=git-%72eceive-pack",
        ),
        ({"preset": "gitea"}, "POST /a/b/git-upload-pack", "POST /a/b/git-receive-pack"),
        ({"preset": "github"}, "GET /repos/a/b/compare/x...y", "GET /repos/a/b/compare/x...fork%3Ay"),
        (
            {"preset": "gitlab"},
            "GET /api/v4/projects/1/repository/compare?to=a",
            "GET /api/v4/projects/1/repository/compare?from_project_id=2",
        ),
        (
            {"preset": "gitlab", "repositories": ["g/*"]},
            "GET /api/v4/projects/g%2Fa/releases",
            "GET /api/v4/projects/g%2Fa%2Freleases%2Fb/issues",
        ),
        ({"preset": "kubernetes"}, "GET /api/v1/pods", "GET /api/v1/secrets"),
        (
            {"preset": "kubernetes", "access": "write", "namespaces": ["a"]},
            "DELETE /apis/batch/v1/namespaces/a/jobs",
            "DELETE /apis/networking.k8s.io/v1/namespaces/a/networkpolicies",
        ),
        # Each of these would take hours with a pattern that backtracks.
        pytest.param(
            {"preset": "gitlab"},
            "GET /api/v4/projects/a%2Fb",
            f"GET /api/v4/projects/{'a%2F' * 2000}/x",
            id="slashes",
        ),
        pytest.param({"allow": ["/*-*-*-*-*.x"]}, "GET /a-b-c-d-e-f.x", f"GET /{'-' * 8000}", id="stars"),
    ],
)
def test_near_misses(settings, allowed, refused):
    route = RestRoute("a", RestSettings(**HOSTS, **settings), None)
    assert allows(route, allowed) and not allows(route, refused)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"preset": "github", "access": "write"}, "needs repositories"),
        ({"preset": "github", "repositories": []}, "at least 1"),
        ({"preset": "github", "repositories": ["https://example.com/org/app"]}, "pattern"),
        ({"preset": "github", "push_branches": ["a"]}, "no effect"),
        ({"preset": "github", **WRITE, "push_branches": ["refs/heads/a"]}, "no refs/heads/"),
        ({"preset": "gitea"}, "hosts"),
        (HOSTS | {"preset": "kubernetes", "access": "write"}, "needs namespaces"),
        (HOSTS | {"repositories": ["org/app"]}, "no effect"),
        (HOSTS | {"access": "write"}, "no effect"),
        (HOSTS | {"allow": ["GET"]}, "not a path rule"),
        (HOSTS | {"allow": ["GET /a?b=1"]}, "not a path rule"),
        (HOSTS | {"allow": ["GET /repos/{owner}"]}, "not a path rule"),
        (HOSTS | {"per_user": True, "key_file": "/key"}, "not both"),
        ({"hosts": ["https://example.com"]}, "not a URL"),
    ],
)
def test_a_limit_that_would_not_count_is_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        RestSettings(**settings)
