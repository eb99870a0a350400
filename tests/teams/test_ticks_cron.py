"""Cron lines, clock changes, and what `runtime.schedule` refuses."""

import re
import subprocess
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import arcp
from arcp.runtime.rules.cron import Cron
from tests.teams.ticking import at

BERLIN = "Europe/Berlin"


def times(cron, after, until):
    found = []
    while (after := cron.next_after(after)) <= until:
        found.append(after)
    return found


@pytest.mark.parametrize(
    ("line", "day", "expected"),
    [
        ("30 2 * * *", "03-31", "03:00:00+02"),
        ("0,30 2,3 * * *", "03-31", "03:00:00+02 03:30:00+02"),
        ("15 30 2 * * *", "03-31", "03:00:15+02"),
        ("30 * * * *", "03-31", "01:30:00+01 03:30:00+02 04:30:00+02"),
        ("*/30 2 * * *", "03-31", ""),
        ("30 2 * * *", "10-27", "02:30:00+02"),
        ("15 30 2 * * *", "10-27", "02:30:15+02"),
        ("30 * * * *", "10-27", "02:30:00+02 02:30:00+01 03:30:00+01"),
        ("@hourly", "10-27", "03:00:00+01 02:00:00+01 04:00:00+01"),
    ],
)
def test_a_clock_change(line, day, expected):
    midnight = at(f"2030-{day}T00:00Z")
    found = times(Cron(line, BERLIN), midnight, midnight + 3 * 3600)
    shown = [datetime.fromtimestamp(one, ZoneInfo(BERLIN)).isoformat()[11:22] for one in found]
    assert sorted(shown) == sorted(expected.split())


@pytest.mark.parametrize("line", ["30 2 * * *", "10,50 1-3 * * *", "5,35 20 * * * *", "@daily"])
@pytest.mark.parametrize("day", ["03-31", "10-27"])
def test_a_node_that_starts_during_a_clock_change_finds_the_same_ticks(line, day):
    cron, midnight = Cron(line, BERLIN), at(f"2030-{day}T00:00Z")
    long_before = midnight - 2 * 86400
    every = times(cron, long_before, midnight + 2 * 86400)
    for now in range(int(midnight), int(midnight) + 3 * 3600, 600):
        assert cron.next_after(now) == min(one for one in every if one > now)
        assert cron.latest(long_before, now) == max(one for one in every if one <= now)


@pytest.mark.parametrize("zone", ["Pacific/Chatham", "Australia/Lord_Howe", "America/Santiago"])
@pytest.mark.parametrize("day", ["04-06", "09-07", "09-28", "10-05"])
@pytest.mark.parametrize("hour", [0, 3, 23])
def test_a_line_with_a_star_fires_whenever_an_odd_zones_clock_matches(zone, day, hour):
    start = int(at(f"2030-{day}T00:00Z"))
    quarters = range(start + 900, start + 2 * 86400, 900)
    expected = [one for one in quarters if datetime.fromtimestamp(one, ZoneInfo(zone)).hour == hour]
    assert times(Cron(f"*/15 {hour} * * *", zone), start, quarters[-1]) == expected


@pytest.mark.parametrize(
    ("line", "days"),
    [
        ("0 9 * * SAT-SUN", [5, 6, 12, 13, 19, 20, 26, 27]),
        ("0 9 * * 6-0", [5, 6, 12, 13, 19, 20, 26, 27]),
        ("0 9 * * sun-sun", [6, 13, 20, 27]),
        ("0 9 1 * MON", [1, 7, 14, 21, 28]),
        ("0 9 */2 * MON", [7, 21]),
        ("*/60 9 L * *", [31]),
        ("0 9 * * 5L,MON#2", [14, 25]),
    ],
)
def test_the_days_of_a_line(line, days):
    found = times(Cron(line, "UTC"), at("2030-01-01T00:00Z"), at("2030-02-01T00:00Z"))
    assert [datetime.fromtimestamp(one, UTC).day for one in found] == days


def test_a_zone_may_be_an_object():
    assert [Cron("@daily", zone).timezone for zone in (ZoneInfo(BERLIN), UTC)] == [BERLIN, "UTC"]


def test_the_latest_of_millions_of_ticks():
    cron = Cron("*/2 * * * * *", "UTC")
    assert cron.latest(at("2020-01-01T00:00Z"), at("2030-01-01T00:00:03.5Z")) == at(
        "2030-01-01T00:00:02Z"
    )
    assert cron.latest(10, 11.9) is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cron": "61 * * * *"}, "'61 * * * *' has a bad minute"),
        ({"cron": "61 * * * * *"}, "bad second"),
        ({"cron": "0 0 30 2 *"}, "'0 0 30 2 *' has a bad day-of-month"),
        ({"cron": "0 0 */30 2 MON#2"}, "never fires"),
        ({"cron": "*/90 * * * *"}, "a step of 90 minutes, but a step counts within its field"),
        ({"cron": "*/61 * * * * *"}, "a step of 61 seconds"),
        ({"cron": "0 1,2-23/36 * * *"}, "a step of 36 hours"),
        ({"cron": "0 9 * * monday"}, "a name has three letters, as MON"),
        ({"cron": "0 9 * June *"}, "a name has three letters, as JUN"),
        ({"cron": "0 9 * * MON\u2013FRI"}, "a plain hyphen"),
        ({"cron": "0 9 * * MON\u200b"}, "remove the character U+200B"),
        ({"cron": "0 9 * * FRI-MON"}, "a range cannot wrap around"),
        ({"cron": "0 22-2 * * *"}, "a range cannot wrap around"),
        ({"cron": "0 9 ? * MON"}, "write * in place of ?"),
        ({"cron": "0 9 * * 1, 2"}, "a space inside a field"),
        ({"cron": "0 9 ,10 * * *"}, "a space inside a field"),
        ({"cron": "* * *"}, "'* * *' is not a cron line"),
        ({"cron": "@reboot"}, "'@reboot' is not a cron line"),
        ({"cron": None}, "None is not a cron line"),
        ({"timezone": "europe/berln"}, "'europe/berln'; give a name like Europe/Berlin"),
        ({"timezone": "Europe"}, "no time zone 'Europe'"),
        ({"timezone": "/etc/localtime"}, "no time zone '/etc/localtime'"),
        ({"timezone": "localtime"}, "no time zone 'localtime'"),
        ({"timezone": "../zoneinfo/UTC"}, "no time zone"),
        ({"timezone": ["UTC"]}, "no time zone ['UTC']"),
        ({"name": "a b"}, "its name must be"),
        ({"name": 7}, "its name must be"),
        ({"name": "taken"}, "another schedule has that name"),
        ({"agent": print}, "give its agent by name"),
        ({"input": object()}, "the input"),
        ({"principal": ""}, "a principal's name"),
        ({"principal": arcp.Principal("ann", expires_at=1)}, "expires_at"),
        ({"overlap": "queue"}, "not 'queue'"),
        ({"labels": {"tick": "x"}}, "the label 'tick'"),
        ({"labels": {"a=b": "x"}}, "the label 'a=b'"),
        ({"labels": {str(n): "" for n in range(31)}}, "at most 32 labels"),
        ({"idempotency_key": "k"}, "no idempotency_key"),
        ({"start_at": "2030-01-01T00:00Z"}, "no start_at"),
        ({"delay": 0}, "no delay"),
        ({"expires_at": "2030-01-01T00:00Z"}, "no expires_at"),
        ({"budgte": "USD:1"}, "no option 'budgte'"),
        ({"budget": "much"}, "much"),
        ({"max_runtime": -1}, "max_runtime"),
    ],
)
def test_a_mistake_is_refused_by_name(change, cause):
    runtime = arcp.Runtime()
    given = {"name": "daily", "agent": "report", "cron": "@daily", "principal": "ann"}
    runtime.schedule(**given | {"name": "taken"})
    given |= change
    with pytest.raises(arcp.InvalidRequest, match=re.escape(cause)) as raised:
        runtime.schedule(**given)
    assert f"the schedule {given['name']!r}" in raised.value.message


def test_the_extra_is_named_if_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cronsim", None)
    with pytest.raises(arcp.InvalidRequest, match="`schedules` extra"):
        arcp.Runtime().schedule("daily", "report", cron="@daily", principal="ann")


def test_a_runtime_without_schedules_does_not_load_the_extra():
    code = "import arcp, sys; arcp.Runtime(); print({'cronsim', 'tzdata'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"set()"
