from sandgate.egress.rules.paths import PathRules, stays_below_base


def test_path_rules():
    rules = PathRules(["GET /files/*", "batches/**"])
    assert rules.allow("GET", "/files/a") and rules.allow("POST", "/batches/a/cancel")
    assert not (rules.allow("GET", "/files/a/content") or rules.allow("DELETE", "/files/a"))
    assert stays_below_base("/v1/models/vendor%2Fname:8b")
    assert not rules.allow("GET", "/files/a%2Fcontent")


def test_an_escaped_slash_may_be_in_a_name_but_may_not_climb():
    rules = PathRules(["GET /@*%2F*", "POST /model/*/invoke"])
    assert rules.allow("GET", "/@scope%2fname") and rules.allow("POST", "/model/arn%3Aa%2Fb/invoke")
    assert not rules.allow("GET", "/@scope%2fname%2fmore")
    assert stays_below_base("/@scope%2fname")
    assert not any(
        map(stays_below_base, ["/a%2f..", "/a/..%2Fb", "/a%2f%2fb", "/%2fa", "/a%252fb", "/a%2f./b"])
    )
