import sys

# The real sidecar, with an allowance that a few calls use up and that does not come back.
SMALL_ALLOWANCE = """
import sys
from sandgate.sidecar import audit, cli
audit.ALLOWANCE_BYTES, audit.SECONDS_PER_BYTE, audit.NOTICE_SECONDS = 3000, 1000, 3600
sys.exit(cli.serve([]))
"""


def test_a_flood_is_refused_unrun_and_cannot_grow_the_log(new_rig):
    rig = new_rig(cli="/bin/echo", wrapper=(sys.executable, "-c", SMALL_ALLOWANCE))
    assert rig.run("base", "+list").returncode == 0
    from_a_browser = {"Origin": "https://example.com"}
    statuses = [rig.request("POST", "/v1/exec", "{}", from_a_browser)[0] for _ in range(200)]
    assert (statuses[0], statuses[-1]) == (403, 429)
    refused = rig.run("base", "+list")
    assert refused.returncode and not refused.stdout and b"audit log" in refused.stderr
    assert rig.request("GET", "/v1/health")[0] == 200
    assert len(rig.log()) == 1 and rig.log("request")[-1]["reason"] == "log allowance used up"
    assert (rig.root / "audit.log").stat().st_size < 3500
