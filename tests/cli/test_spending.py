"""`arcp usage`, and the days that it takes."""

from datetime import UTC, date, datetime

import pytest

import arcp
from arcp.cli.reading import days


@pytest.fixture
def in_march(monkeypatch):
    class Fixed(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2030, 3, 5, 12, tzinfo=UTC)

    monkeypatch.setattr(days, "datetime", Fixed)


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        ("2030-01-31", "2030-01-31| 2030/1/31 |2030.01.31|20300131|31 Jan 2030|January 31st, 2030"),
        ("2030-02-01", "2030-02|feb 2030|February 2030|last month|Last-Month"),
        ("2030-01-01", "2030"),
        ("2030-03-04", "yesterday|1d|24h|1 day ago"),
        ("2030-03-01", "this month|4d"),
    ],
)
def test_a_day_is_read_as_people_type_it(in_march, meant, spellings):
    assert {days.day(one) for one in spellings.split("|")} == {date.fromisoformat(meant)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--since 01/02/2030", ("--since", "year first")),
        ("--since 2030-02-30", ("--since", "a day like")),
        ("--since 7", ("a day like",)),
        ("--since 99999999999d", ("a day like",)),
        ("--until 2030-01-31T12:00Z", ("--until", "without a time")),
        ("--since today --until yesterday", ("no day",)),
        ("--by agents", ("did you mean agent?",)),
    ],
)
async def test_a_wrong_flag_is_refused_by_name(cli, line, words):
    (await cli("usage", *line.split())).refused(*words)


async def test_usage_has_rows_a_total_and_the_caller_s_quotas(start, cli, monkeypatch):
    async def pays(input, ctx):
        await ctx.spend(input)

    policy = arcp.Policy(watch="*", quota={"month": "USD:10"})
    await start(pays, tokens={"a": "alice", "b": "[red]bob"}, policy=policy)
    monkeypatch.setenv("ARCP_TOKEN", "a")
    assert "No usage" in (await cli("usage")).err
    for token, amount in [("a", '"0.10"'), ("a", '"0.20"'), ("b", '"4.00"')]:
        assert (await cli("run", "pays", amount, "--token", token)).status == 0

    lines = [" ".join(line.split()) for line in (await cli("usage")).out.splitlines()]
    assert sorted(lines[1:3]) == ["[red]bob pays 1 USD 4.00", "alice pays 2 USD 0.30"]
    assert lines[3] == "total 3 USD 4.30"
    assert lines[-1].startswith("month USD 10 USD 0.30 USD 9.70 ")
    report = (await cli("usage", "--json", "--by", "month", "--principal", "alice")).json
    month = str(days.today().replace(day=1))
    (row,) = report["rows"]
    assert (report["since"], row.pop("month")) == (month, month)
    assert row == report["total"] and (row["jobs"], float(row["spent"]["USD"])) == (2, 0.3)
    assert report["quotas"][0]["period"] == "month"
    for flags in (["--until", "yesterday"], ["--since", "tomorrow"]):
        assert (await cli("usage", "--json", *flags)).json["rows"] == []
