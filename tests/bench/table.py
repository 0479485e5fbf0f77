"""Runs the rows of a benchmark that the command line names, or all, and prints them as a table."""

import resource
import sys
from contextlib import ExitStack


def print_table(header, make_bench, rows):
    by_name = {row.__name__: row for row in rows}
    chosen = sys.argv[1:] or by_name
    if not set(chosen) <= set(by_name):
        sys.exit(f"the rows are: {', '.join(by_name)}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    with ExitStack() as stack:
        bench = make_bench(stack)
        for name in chosen:
            for cells in by_name[name](bench):
                print("|", " | ".join(cells), "|", flush=True)
