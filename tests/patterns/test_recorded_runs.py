"""Recorded runs of real models, replayed through `run.agent`: their calls in order, without the customers' turns."""

import inspect
import json
from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any, NamedTuple

import pytest

from handrail import App, Budget, Declined, Run
from handrail.testing import ScriptedModel

pytestmark = pytest.mark.slow

UNBRAKED = Budget(model_calls=500, tool_calls=500, step_turns=500, tokens=10**9, step_timeout=timedelta(minutes=5))


class Made(NamedTuple):
    tool: str
    arguments: str
    result: str

    @property
    def key(self):
        return key_of(self.tool, json.loads(self.arguments))


def key_of(tool, arguments):
    return tool, json.dumps(arguments, sort_keys=True)


def turns_of(recording):
    """Results are paired with calls by order, since the models reuse ids."""
    results = (message["content"] or "" for message in recording["messages"] if message["role"] == "tool")
    asked = filter(None, (message.get("tool_calls") for message in recording["messages"]))
    return [[Made(c["function"]["name"], c["function"]["arguments"], next(results)) for c in turn] for turn in asked]


class Airline:
    """Each tool gives what it gave at that point of the recording. A write that gave an error is declined."""

    def __init__(self, db, kinds, recordings):
        self.app = App("airline", db=db, model=ScriptedModel(self._reply), budget=UNBRAKED)
        self.commands = {name for name, kind in kinds.items() if kind == "write"} | {"transfer_to_human_agents"}
        parameters = defaultdict(set)
        for made in (made for recording in recordings for turn in turns_of(recording) for made in turn):
            parameters[made.tool] |= json.loads(made.arguments).keys()
        tools = [self._tool(name, sorted(names)) for name, names in parameters.items()]

        @self.app.flow
        async def serve(run: Run) -> str:
            return await run.agent("agent", "Help the customer.", tools=tools, max_result_chars=10**6)

        self._serve = serve

    async def replay(self, recording):
        self.turns, self.executed, self.observed, self.asked = turns_of(recording), [], [], 0
        return await self.app.run(self._serve())

    def _reply(self, prompt):
        self.observed = [seen for exchange in prompt.history for seen in exchange.observations]
        self.asked += 1
        if self.asked > len(self.turns):
            return "Goodbye."
        self.unmade = list(self.turns[self.asked - 1])
        return [ScriptedModel.call(made.tool, **json.loads(made.arguments)) for made in self.unmade]

    def _tool(self, name, parameters):
        async def handler(**arguments):
            key = key_of(name, {each: value for each, value in arguments.items() if value is not None})
            made = next(made for made in self.unmade if made.key == key)
            if name in self.commands:  # a turn may hold one call twice, with an effect in between
                del self.unmade[: self.unmade.index(made) + 1]
            if name in self.commands and made.result.startswith("Error"):
                raise Declined(made.result)
            self.executed.append(made)
            return made.result

        optional = {"kind": inspect.Parameter.KEYWORD_ONLY, "default": None, "annotation": Any}
        handler.__signature__ = inspect.Signature([inspect.Parameter(each, **optional) for each in parameters])
        handler.__annotations__ = dict.fromkeys(parameters, Any) | {"return": str}
        mark = self.app.command(name=name, approval=False) if name in self.commands else self.app.read(name=name)
        return mark(handler)


def by_the_rules(turns, commands):
    """The effects that the repeat rules allow, and the turn and call at which they stop the run, if they do."""
    counts, effects = Counter(), []
    for number, made in ((number, made) for number, turn in enumerate(turns, 1) for made in turn):
        counts[made.key] += 1
        if counts[made.key] == 3:
            return effects, (number, made.tool)
        if counts[made.key] == 1 and made.tool in commands and not made.result.startswith("Error"):
            effects.append(made)
            counts = Counter([made.key])
    return effects, None


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("file", "outcomes", "solved", "example"),
    [
        (
            "airline-gpt-4o",
            {"completed": 195, "repeat": 4, "no_progress": 1},
            {"completed": 84},
            ("0-3", "book_reservation", 2),
        ),
        (
            "airline-gpt-oss-120b",
            {"completed": 32, "repeat": 18},
            {"completed": 14, "repeat": 5},
            ("5-0", "send_certificate", 1),
        ),
    ],
)
async def test_no_read_is_stale_and_every_runaway_stops_at_its_third_call(
    sqlite_db, shared_data, file, outcomes, solved, example
):
    folder = shared_data / "agent-trajectories"
    recordings = [json.loads(line) for line in (folder / f"{file}.jsonl").read_bytes().splitlines()]
    kinds = {tool["name"]: tool["kind"] for tool in json.loads((folder / "tools-airline.json").read_bytes())}
    airline, ended, effects = Airline(sqlite_db, kinds, recordings), {}, {}
    async with airline.app:
        for recording in recordings:
            name, info = recording["run_id"], await airline.replay(recording)
            ended[name] = info.stop.reason if info.stop else info.status
            effects[name] = [made for made in airline.executed if made.tool in airline.commands]
            runaway = (airline.asked, info.stop.arguments["tool"]) if ended[name] == "repeat" else None
            assert (effects[name], runaway) == by_the_rules(airline.turns[: airline.asked], airline.commands), name
            for made, seen in zip((made for turn in airline.turns for made in turn), airline.observed, strict=False):
                if made.tool not in airline.commands:
                    assert json.loads(seen.rpartition("\n")[2]) == made.result, name
    of_solved = [ended[each["run_id"]] for each in recordings if each["reward"] == 1]
    assert (Counter(ended.values()), Counter(of_solved)) == (outcomes, solved)
    name, tool, times = example
    last = [made for made in effects[name] if made.tool == tool][-1]
    assert [made.key for made in effects[name]].count(last.key) == times
