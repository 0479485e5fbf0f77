import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.sidecar.profile import Profile
from sandgate.sidecar.rules.commands import CommandRules, public_words
from sandgate.sidecar.settings import read_settings
from tests.standins.lark_cli import find_words

PROFILE = Profile()
DEFAULT = CommandRules(PROFILE)
quick = settings(derandomize=True, max_examples=500, deadline=None, database=None)
FORBIDDEN = ["auth logout", "auth login", "config remove", "config init", "profile use", "update", "apps"]
HARMLESS = ["im", "drive", "auth status", "config show", "profile list", "api"]
NOISE = [
    "",
    "-",
    "--",
    "--json",
    "--profile",
    "--as",
    "--x=y",
    "-q",
    "-o",
    "-ab",
    "--new",
    "p",
    "im",
    "status",
]
noise = st.lists(st.sampled_from(NOISE), max_size=3)
skipped = st.lists(
    st.sampled_from([[""], ["-"], ["--x=y"], ["--profile", "update"], ["--as", "bot"]]), max_size=3
)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "config",
        "--help",
        "--as bot api GET /x",
        "slide +create",
        "mindnotes nodes list",
        "__complete dri",
        "im +send --text _emphasis_",
        "config --json show",
        "im +send --text update",
    ],
)
def test_allowed(line):
    assert DEFAULT.decide(line.split()).allowed


@pytest.mark.parametrize(
    "line",
    [
        *FORBIDDEN,
        *("config --json remove", "--json update im", "-- config remove", "--verbose novel im", "novel"),
        *("config novel", "config --new novel", "IM", "dri"),
        *("event _bus --domain http://example.com", "event --domain x _bus", "im _future", "config policy"),
    ],
)
def test_refused_with_advice(line):
    decision = DEFAULT.decide(line.split())
    assert not decision.allowed
    assert "is disabled in broker mode. " in decision.message


@pytest.mark.parametrize("line", ["config show", "config --json show", "--profile p config show"])
def test_deny_wins_in_every_reading(line):
    decision = CommandRules(PROFILE, allow=["config"], deny=["config show"]).decide(line.split())
    assert decision.message.startswith("subcommand 'config show' is disabled in broker mode")


def test_operator_rules():
    policy = CommandRules(PROFILE, allow=["apps", "auth", "novel +run"], deny=["slide +create", "api DELETE"])
    allowed = ["apps +list", "novel +run", "slides +get", "api GET /x"]
    refused = ["apps +env-pull", "auth logout", "novel +other", "slides +create", "api DELETE /x"]
    assert [line for line in allowed + refused if policy.decide(line.split()).allowed] == allowed


@pytest.mark.parametrize("rule", ["api DELETE", "api delete /open-apis/im/v1/x", "api Delete im/v1/x"])
@pytest.mark.parametrize(
    "line",
    [
        "api delete /im/v1/x",
        "api DeLeTe im/v1/x",
        "api -- delete /open-apis/im/v1/x",
        "api --dry-run DELETE -- /open-apis/im/v1/y/../%78/",
        "--as bot api delete --params {} https://open.example.com/open-apis/im/v1/x",
    ],
)
def test_a_deny_rule_matches_as_the_cli_reads_its_operands(rule, line):
    rules = CommandRules(PROFILE, deny=[rule])
    assert not rules.decide(line.split()).allowed
    assert rules.decide(re.sub("(?i)delete", "get", line).split()).allowed


def test_no_rule_allows_a_hidden_command():
    assert not CommandRules(PROFILE, allow=["event _bus"]).decide(["event", "_bus"]).allowed


@pytest.mark.parametrize(
    "rule", ["lark-cli mail", "mail --to", "mail *", "mail; wiki", '"mail"', "mail，wiki"]
)
def test_a_rule_that_could_never_match_is_an_error(rule):
    with pytest.raises(ValueError, match=r"DENY_SUBCOMMANDS.*is not a rule"):
        read_settings({"DEERFLOW_LARK_BROKER_DENY_SUBCOMMANDS": rule}, PROFILE)


def test_rules_as_people_type_them():
    rules = read_settings({"SANDGATE_ALLOW_COMMANDS": " apps  +list ,,\r\nnovel,"}, PROFILE).allow
    assert [rule.split() for rule in rules] == [["apps", "+list"], ["novel"]]


@quick
@given(st.sampled_from(FORBIDDEN), noise, noise, noise)
def test_what_the_cli_would_run_is_never_forbidden(command, before, between, after):
    first, *rest = command.split()
    arguments = [*before, first, *between, *rest, *after]
    if DEFAULT.decide(arguments).allowed:
        words = " ".join(find_words(arguments)) + " "
        assert not any(words.startswith(rule + " ") for rule in FORBIDDEN)


@quick
@given(st.sampled_from(FORBIDDEN + HARMLESS), skipped, skipped)
def test_words_that_the_cli_skips_change_nothing(command, before, between):
    first, *rest = command.split()
    arguments = [word for words in (*before, [first], *between, rest) for word in words]
    assert DEFAULT.decide(arguments).allowed == (command in HARMLESS)


@quick
@given(st.lists(st.sampled_from(NOISE) | st.text(max_size=4), max_size=8))
def test_allowed_commands_are_found_as_the_cli_finds_them(arguments):
    decision = DEFAULT.decide(arguments)
    if decision.allowed:
        assert list(decision.words) == find_words(arguments)[:4]


def test_many_ambiguous_flags_do_not_multiply():
    assert not DEFAULT.decide(["--a", "config"] * 5000 + ["remove"]).allowed


def test_public_words_leave_values_out():
    assert public_words(("api", "get", "/secret")) == ("api",)
    assert public_words(("im", "+send", "hello")) == ("im", "+send")
    assert public_words(("drive", "files", "list", "hello")) == ("drive", "files", "list")
