"""`handrail crashtest` and the pytest fixture, on a project's own files."""

import json
import shlex
import sys

import pytest

from handrail import App, Run
from tests.support.cli import execute, invoke

FLOWS = """
from datetime import datetime
from handrail import App, Call, Run

app = App("shop")

def pay_now():
    with open("payments.txt", "a") as file:
        print("paid", file=file)

@app.read
def look() -> None:
    pay_now()

@app.command(idempotent=True, consequence="Refund {payment}")
def refund(call: Call, payment: str) -> str:
    raise SystemExit("the real handler was called")

@app.flow
async def sound(run: Run, payment: str) -> str:
    print("working")
    return await refund(payment)

@app.flow
async def in_flow_code(run: Run) -> None:
    pay_now()

@app.flow
async def in_a_read(run: Run) -> None:
    await look()

@app.flow
async def by_the_clock(run: Run) -> str:
    return await refund(f"{datetime.now():%Y}")
"""
PAYMENT = ("--input", '{"payment": "Lee\'s"}')


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "flows.py").write_text(FLOWS)
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "handrail.db").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "inputs", "command"),
    [("nightly", {}, "page_on_call"), ("refund_duplicate", {"payment_id": "pay_1", "amount": "250"}, "refund")],
)
def test_the_bundled_example_passes(flow, inputs, command):
    report = execute("crashtest", flow, "--app", "demo", "--input", json.dumps(inputs), "--json").ok().json
    assert (report["passed"], report["left_out"], report["commands"]) == (True, 0, [command])
    assert f"drop:after-effect-{command}:1" in report["schedules"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "finding", "fix"),
    [
        (["in_flow_code"], "Duplicate effect: the code of the flow in_flow_code changed the file", "@app.command"),
        (["in_a_read"], "Duplicate effect: the read look changed the file", "@app.command"),
        (["by_the_clock", "--limit", "30"], "Different result: a replay of by_the_clock went another way", "run.now()"),
        (["sound", *PAYMENT, "--ignore-keys", "refund", "--limit", "5"], "refund took effect 2 times", ".reconcile"),
    ],
)
def test_a_flow_that_deserves_it_fails_with_a_fix_and_a_line_that_replays_it(arguments, finding, fix):
    failed = invoke("crashtest", *arguments, "--app", "flows.py")
    assert failed.code == 1
    assert finding in failed.out
    assert fix in failed.out.partition("Fix: ")[2]
    replay = shlex.split(failed.out.partition("Replay: ")[2].splitlines()[0])
    again = invoke(*replay[1:])
    assert (replay[0], again.code, finding in again.out) == ("handrail", 1, True)


def test_what_a_flow_prints_stays_out_of_the_json():
    result = invoke("crashtest", "sound", *PAYMENT, "--app", "flows.py", "--limit", "3", "--json").ok()
    assert (result.json["passed"], len(result.json["schedules"])) == (True, 3)
    assert "working" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["suond"], "sound"),
        (["sound"], "payment"),
        (["sound", *PAYMENT, "--given", "[]"], "must be a JSON object"),
        (["sound", *PAYMENT, "--given", "{"], "not valid JSON"),
        (["sound", *PAYMENT, "--given", '{"refund": 7}'], "given for refund"),
        (["sound", *PAYMENT, "--real", "look"], "no command"),
        (["sound", *PAYMENT, "--schedule", "crash"], "not a schedule"),
        (["sound", *PAYMENT, "--limit", "0"], "limit"),
    ],
)
def test_a_mistake_gets_a_sentence_and_no_report(arguments, words):
    result = invoke("crashtest", *arguments, "--app", "flows.py")
    assert (result.code != 0, result.out) == (True, "")
    assert words in result.err


TESTS = """
from flows import app, in_a_read, sound

def test_sound(crashtest):
    assert crashtest(app, sound("p1"), limit=5).commands == ("refund",)

def test_unsound(crashtest):
    crashtest(app, in_a_read())
"""


@pytest.mark.slow
def test_the_fixture_needs_no_set_up_and_fails_a_test_with_the_report(tmp_path):
    (tmp_path / "test_flows.py").write_text(TESTS)
    result = execute("-m", "pytest", "-q", "test_flows.py", program=sys.executable, cwd=tmp_path)
    assert "1 failed, 1 passed" in result.out, result.out + result.err
    assert 'Replay: schedule="crash:after-read-look:1"' in result.out


async def test_the_fixture_works_inside_an_async_test(crashtest):
    app = App("empty")

    @app.flow
    async def job(run: Run) -> int:
        return 1

    assert "crash:before-commit-finish:1" in crashtest(app, job()).schedules
