from sandgate.egress.rules.paths import PathRules, stays_below_base


def test_path_rules():
    rules = PathRules(["GET /files/*", "batches/**"])
    assert rules.allow("GET", "/files/a") and rules.allow("POST", "/batches/a/cancel")
    assert not (rules.allow("GET", "/files/a/content") or rules.allow("DELETE", "/files/a"))
    assert stays_below_base("/v1/models/vendor%2Fname:8b")
    assert not stays_below_base("/files/a%2Fcontent")
