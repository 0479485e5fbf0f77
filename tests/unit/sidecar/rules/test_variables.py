import pytest

from sandgate.sidecar.errors import Refused
from sandgate.sidecar.rules.variables import cli_variables

TOKYO = "../usr/share/zoneinfo/Asia/Tokyo"


@pytest.mark.parametrize(
    ("own", "sandbox", "local_zone", "zone"),
    [
        ({"TZ": "UTC"}, {"TZ": "Asia/Shanghai"}, TOKYO, "Asia/Shanghai"),
        ({}, {"TZ": ":/usr/share/zoneinfo/America/Port-au-Prince"}, "", "America/Port-au-Prince"),
        ({}, {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}, "", "CET-1CEST,M3.5.0,M10.5.0/3"),
        ({}, {"TZ": ""}, TOKYO, ""),
        ({}, {"TZ": ":/etc/localtime"}, TOKYO, "Asia/Tokyo"),
        ({}, {}, TOKYO, "Asia/Tokyo"),
        ({"TZ": "Europe/Paris"}, {}, TOKYO, "Europe/Paris"),
        ({}, {}, "/elsewhere", None),
    ],
)
def test_the_time_zone(own, sandbox, local_zone, zone):
    assert cli_variables(own, sandbox, local_zone, ()).get("TZ") == zone


@pytest.mark.parametrize("zone", ["/var/lark/x", ":/proc/self/environ", "Asia/../../../x", "zoneinfo/../x"])
def test_a_zone_that_is_a_path_is_refused(zone):
    with pytest.raises(Refused, match="TZ must name a time zone"):
        cli_variables({}, {"TZ": zone}, "", ())


def test_only_the_locale_and_the_listed_names_pass():
    passing = {"LANG": "zh_CN.UTF-8", "LC_TIME": "C", "LISTED": "1"}
    others = {"LC_ALL": "/tmp/locale", "LARKSUITE_CLI_CONFIG_DIR": "/tmp", "LANGSMITH_API_KEY": "x"}
    assert cli_variables({"LANG": "C"}, passing | others, "", ["LISTED"]) == passing
