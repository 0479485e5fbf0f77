"""`sandgate egress --config FILE`."""

import argparse
import logging
import os
import resource
import sys
from pathlib import Path

import uvloop

from sandgate.egress.config import ConfigError, load_config
from sandgate.egress.server import prepare, serve
from sandgate.egress.state import StartError


def egress(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="sandgate egress",
        description="Run the egress broker. $SANDGATE_API_KEY is the control API's key."
        " Audit records go to stdout, and the log to stderr.",
    )
    parser.add_argument("--config", required=True, type=Path, metavar="FILE", help="the YAML configuration")
    parser.add_argument("--check", action="store_true", help="check and print the settings, and exit")
    options = parser.parse_args(arguments)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sandgate").setLevel(logging.INFO)
    # Parsing an integer takes time by the square of its length, and cannot be done in steps.
    sys.set_int_max_str_digits(sys.int_info.str_digits_check_threshold)
    try:
        config = load_config(options.config, os.environ)
        prepared = prepare(config)
        if options.check:
            print(config.describe())
            return 0
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        uvloop.run(serve(config, os.environ.get("SANDGATE_API_KEY", ""), *prepared))
    except ConfigError as error:
        print(f"sandgate egress: {options.config}: {error}", file=sys.stderr)
        return 2
    except StartError as error:
        print(f"sandgate egress: {error}", file=sys.stderr)
        return 1
    return 0
