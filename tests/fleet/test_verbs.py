"""`handrail tenants`, `schedules` and `worker`."""

import pytest

from tests.support.cli import invoke

FLOWS = """
from handrail import App, Run, Schedule

app = App("reports")

@app.flow(schedule=Schedule("40 2 * * *", timezone="Europe/Berlin", user="night-shift"))
async def nightly(run: Run) -> str:
    return "done"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "flows.py").write_text(FLOWS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDRAIL_APP", "flows.py")


def test_limits_are_set_listed_enforced_and_lifted():
    limited = invoke("tenants", "limit", "acme", "--concurrency", 2, "--queue", 1, "--json").ok().json
    assert (limited["name"], limited["concurrency"], limited["queue"]) == ("acme", 2, 1)
    invoke("start", "nightly", "--tenant", "acme").ok()
    refused = invoke("start", "nightly", "--tenant", "acme")
    assert (refused.code, "Try again in" in refused.err) == (1, True)
    assert invoke("tenants").ok().out.splitlines()[-1].split() == ["acme", "0", "2", "1", "1"]
    assert "Nothing more is due" in invoke("worker", "--until-idle").ok().err
    invoke("tenants", "limit", "acme", "--concurrency", "none", "--queue", "default").ok()
    assert invoke("tenants", "--json").json == []


def test_allowances_are_set_shown_and_removed():
    invoke("tenants", "allow", "acme", "--per", "month", "--cost", "$1250.50").ok()
    shown = invoke("tenants", "allow", "acme", "--per", "day", "--tokens", 50_000, "--user", "Lee").ok().out
    assert "$0 of $1,250.5" in shown and "0 of 50,000" in shown
    invoke("tenants", "allow", "acme", "--per", "month", "--cost", "none").ok()
    ((left,),) = [tenant["allowances"] for tenant in invoke("tenants", "list", "acme", "--json").json]
    assert (left["user"], left["per"], left["tokens"], left["cost"]) == ("lee", "day", 50_000, None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tenants limit acme", "Write `tenants`"),
        ("tenants limit --queue 5", "Write `tenants`"),
        ("tenants allow acme --cost 5", "Write `tenants`"),
        ("tenants limit acme --queue 5 --cost 5", "Write `tenants`"),
        ("tenants limit acme --queue 5 --mode shadow", "Write `tenants`"),
        ("tenants limit acme --queue many", "not a whole number"),
        ("tenants limit acme --concurrency 0", "concurrency"),
        ("tenants allow acme --per day --cost 12,50", "not an amount"),
        ("tenants allow acme --per day --cost -1", "cost"),
        ("tenants allow acme --per day --cost inf", "cost"),
        ("worker --until-idle --temporal 127.0.0.1:7233", "Leave out one"),
        ("worker --temporal nowhere.invalid:", "a host and a port"),
    ],
)
def test_wrong_usage_is_a_sentence(line, words):
    result = invoke(*line.split())
    assert (result.code, words in result.err) == (2, True), result.err


def test_schedules_are_listed_in_their_own_time_zone():
    (listed,) = invoke("schedules", "--json").ok().json
    assert (listed["flow"], listed["user"], listed["last_run_id"]) == ("nightly", "night-shift", None)
    shown = invoke("schedules").ok().out
    assert "Europe/Berlin" in shown
    assert "02:40:00" in shown or "03:00:00" in shown  # the latter on the eve of summer time
