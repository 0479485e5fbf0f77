"""Prints charts/sandgate/files/rules.json: the contract's rules, as patterns that Helm can try offline.

They refuse nothing that the contract accepts. What no pattern decides, the chart's hook asks the contract.
"""

import json
from itertools import product
from string import ascii_lowercase

from sandgate.contract import commands, hosts

COMMON_SECOND_LEVELS = ("ac", "co", "com", "edu", "gov", "net", "org")


def public_suffix_pattern() -> str:
    countries = list(map("".join, product(ascii_lowercase, repeat=2)))
    suffixes = [r"[a-z]+"]
    for level in COMMON_SECOND_LEVELS:
        public = [country for country in countries if hosts.public_suffixes().is_public(f"{level}.{country}")]
        suffixes.append(rf"{level}\.({'|'.join(public)})")
    return rf"(?i)^\*\.({'|'.join(suffixes)})\.?(:[0-9]+)?$"


def main() -> None:
    host_faults = hosts.RULE_FAULTS | {public_suffix_pattern(): hosts.PUBLIC_SUFFIX_FAULT}
    advice = "write a command's words with no wildcard, as in 'mail +send' or 'wiki'"
    rules = {
        "host": [{"refuse": pattern, "cause": cause} for pattern, cause in host_faults.items()],
        "command": [
            {"refuse": commands.NAMES_THE_PROGRAM, "cause": advice},
            {"require": commands.RULE, "cause": advice},
        ],
    }
    print(json.dumps(rules, indent=2))


if __name__ == "__main__":
    main()
