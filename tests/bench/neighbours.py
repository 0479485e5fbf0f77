"""A quiet task's requests while other tasks load the egress broker, beside Squid where it can take the load.

python -m tests.bench.neighbours [LOAD[:SCALE[:TASKS]]]...
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.bench.proxy import start_peer
from tests.standins.loads import LOADS, MOST_CONNECTIONS
from tests.unit.egress.neighbourhood import Neighbourhood

SECONDS = 4
FOR_SQUID = ("requests", "many-requests", "bulk-tunnels", "pipelines", "tiny-chunks", "slow-tunnels")
TENFOLD = [f"{name}:10" for name, (count, *_) in LOADS.items() if count < MOST_CONNECTIONS]
CROWDS = ["text-prompts:1:12", "text-prompts:1:50", "unread-inflated:1:50", "slow-tunnels:0.1:50"]


def cells(outcome):
    p99 = sorted(outcome.seconds)[len(outcome.seconds) * 99 // 100]
    return f"{p99 * 1e3:.1f} ms", str(len(outcome.failures)), f"{outcome.peak_bytes >> 20} MiB"


def main(chosen):
    if not {case.partition(":")[0] for case in chosen} <= set(LOADS):
        sys.exit(f"{__doc__}\nThe loads are {', '.join(LOADS)}.")
    print("| Load | Scale | Tasks | p99 | Failures | Memory | Squid: p99, failures, memory | The load got |")
    print("|---" * 8 + "|")
    for case in chosen or [*LOADS, *TENFOLD, *CROWDS]:
        name, scale, tasks = [*case.split(":"), "1", "1"][:3]
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            hood = Neighbourhood(stack, folder)
            ours, peer = hood.beside(name, SECONDS, scale, int(tasks)), ""
            if name in FOR_SQUID and tasks == "1":
                squid = start_peer(
                    stack, folder, "squid", "-N", "-f", sites=(hood.loud_port, hood.quiet_port)
                )
                peer = ", ".join(cells(hood.beside(name, SECONDS, scale, peer=(squid.port, squid.pid))))
        row = name, scale, tasks, *cells(ours), peer, str(ours.loud_statuses)
        print("|", " | ".join(row), "|", flush=True)
    print("\nTargets: a p99 of 25 ms, no failure, and under 716 MiB of the limit of 1 GiB.")


if __name__ == "__main__":
    main(sys.argv[1:])
