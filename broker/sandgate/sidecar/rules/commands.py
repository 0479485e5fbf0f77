"""Decides whether a command may run."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple
from urllib.parse import unquote

from sandgate.sidecar.profile import Profile

type Words = tuple[str, ...]

_ASK_OPERATOR = "Use another command, or ask the user to have the operator allow this one."
_COMMAND_WORD = re.compile(r"\+?[a-z][a-z_.-]{0,39}")
_UNKNOWN, _HIDDEN = "?", "_"
_API_PREFIX = re.compile(r"\A(?:.*?https?://[^/]+(?=/open-apis/.))?(?:/open-apis/|/)?", re.S)


class Decision(NamedTuple):
    allowed: bool
    reason: str
    words: Words
    public: Words  # those of the words that may be logged
    streaming: bool = False
    message: str = ""


def _matching(words: Words, rules: Iterable[Words]) -> Words | None:
    return next((rule for rule in rules if words[: len(rule)] == rule), None)


def _takes_value(argument: str) -> bool:
    return "=" not in argument and (argument.startswith("--") or len(argument) == 2)


def public_words(words: Words) -> Words:
    """The leading words that name a command, without the values that may follow them."""
    count = 0
    while count < min(len(words), 3) and _COMMAND_WORD.fullmatch(words[count]):
        count += 1
        if words[count - 1].startswith("+") or words[0] in ("api", "schema"):
            break
    return words[:count]


class CommandRules:
    def __init__(self, profile: Profile, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
        commands = profile.commands
        self._flags = profile.flags
        self._aliases: dict[str, str] = commands["aliases"]
        self._allow = self._parse([*commands["allow"], *allow])
        self._off = self._parse(commands["off"])
        self._streaming = self._parse(commands["streaming"])
        self._deny = dict.fromkeys(self._parse(deny), _ASK_OPERATOR)
        for group in commands["deny"]:
            self._deny.update(dict.fromkeys(self._parse(group["rules"]), group["advice"]))
        self._deny.update({(rule[0], _HIDDEN): "It is internal to lark-cli." for rule in self._allow})
        rules = [*self._allow, *self._off, *self._deny]
        self._stems = {rule[:length] for rule in rules for length in range(len(rule))}
        self._known = self._stems | set(rules)
        self._groups = {rule[:length] for rule in self._allow for length in range(len(rule))}

    def decide(self, arguments: Sequence[str]) -> Decision:
        words, certain = self._find_words(arguments)
        public = public_words(words[:certain])
        readings = self._readings(arguments, lambda flag: flag not in self._flags["global_with_value"])
        for reading in sorted(readings):
            if rule := _matching(reading, self._deny):
                return _refusal("deny rule", rule, self._deny[rule])
            if (rule := _matching(reading, self._off)) and not self._allows(reading):
                return _refusal("off by default", rule, _ASK_OPERATOR)
        likely = self._readings(arguments, lambda flag: flag in self._flags["switches"])
        # A group such as `config` only prints its help, provided that no word can follow it.
        if any(reading in self._groups and not _matching(reading, self._allow) for reading in likely):
            likely = readings
        if not all(map(self._allows, likely)):
            return _refusal("not on the allow list", public[:2], _ASK_OPERATOR)
        return Decision(True, "allow list", words, public, _matching(words, self._streaming) is not None)

    def operands(self, arguments: Sequence[str], decision: Decision) -> list[str]:
        """The arguments that could name a file: `docs` and `--jq .` do not, whatever folders there are."""
        pairs = zip(("", *arguments), arguments, strict=False)
        operands = [argument for flag, argument in pairs if flag not in self._flags["filters"]]
        for word in set(decision.public).intersection(operands):
            operands.remove(word)
        return operands

    def _parse(self, rules: Iterable[str]) -> list[Words]:
        return [reduce(self._extended, rule.split(), ()) for rule in rules]

    def _extended(self, words: Words, argument: str) -> Words:
        """With one more word, in the one spelling of all that the CLI takes for it."""
        match words:
            case ():
                return (self._aliases.get(argument, argument),)
            case ("api",):
                return (*words, argument.upper())
            case ("api", _):
                return (*words, posixpath.normpath(_API_PREFIX.sub("/open-apis/", unquote(argument))))
        return (*words, _HIDDEN if argument.startswith(_HIDDEN) else argument)

    def _allows(self, reading: Words) -> bool:
        return reading in self._groups or _matching(reading, self._allow) is not None

    def _find_words(self, arguments: Sequence[str]) -> tuple[Words, int]:
        """The command as the real CLI finds it, and how many of its words cannot be a flag's value."""
        words: list[str] = []
        rest, certain = iter(arguments), 4
        for argument in rest:
            if argument == "--" or len(words) == 4:
                break
            if argument.startswith("-"):
                # In `--switch --flag value`, the search skips the flag and finds the value.
                if _takes_value(argument) and next(rest, "").startswith("-"):
                    certain = min(certain, len(words))
            elif argument:
                words.append(argument if words else self._aliases.get(argument, argument))
        return tuple(words), certain

    def _readings(self, arguments: Sequence[str], may_stand_alone: Callable[[str], bool]) -> set[Words]:
        """Every command that the arguments could name, cut where no rule looks further."""
        finished: set[Words] = set()
        reading: set[Words] = {()}
        skipping: set[Words] = set()
        for argument in arguments:
            current, reading, skipping = reading, skipping, set()
            if argument == "--":
                # It ends the search for a command, but not the operands that a rule for `api` names.
                finished |= current
                if may_stand_alone(argument):
                    reading |= current
            elif argument.startswith("-") and _takes_value(argument):
                skipping = current
                if may_stand_alone(argument):
                    reading |= current
            elif argument.startswith("-") or not argument:
                reading |= current
            else:
                for stem in current:
                    longer = self._extended(stem, argument)
                    longer = longer if longer in self._known else (*stem, _UNKNOWN)
                    (reading if longer in self._stems else finished).add(longer)
            if not reading and not skipping:
                break
        return finished | reading | skipping


def _refusal(reason: str, words: Words, advice: str) -> Decision:
    message = f"subcommand '{' '.join(words) or _UNKNOWN}' is disabled in broker mode. {advice}"
    return Decision(False, reason, words, public_words(words), message=message)
