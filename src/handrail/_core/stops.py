"""Why a run ended without completing, in words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from handrail._core.values import dump, load

BRAKES = {
    "model_calls": "the model-call limit",
    "tool_calls": "the tool-call limit",
    "tokens": "the token limit",
    "input_tokens": "the input-token limit",
    "output_tokens": "the output-token limit",
    "cost": "the cost limit",
    "retries": "the retry limit",
    "working_time": "the working-time limit",
    "deadline": "the deadline",
    "depth": "the delegation-depth limit",
    "step_turns": "the turn limit",
    "step_timeout": "the step time limit",
    "repeat": "a third identical call",
    "no_progress": "a lack of progress",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Stop:
    """The reason that a run ended, and its last step. A brake's reason is its `Budget` field."""

    reason: str
    message: str
    step: str | None = None
    arguments: Any = None
    partial: Mapping[str, Any] | None = None  # given to `on_brake`; elsewhere see the run's own `partial`
    explanation: Any = None  # what `on_brake` returned


def dump_stop(stop: Stop) -> str:
    return dump({name: value for name, value in asdict(stop).items() if name != "partial"})


def load_stop(text: str | None) -> Stop | None:
    return None if text is None else Stop(**load(text))


def brake_message(reason: str, place: str, partial: Mapping[str, Any], note: str = "") -> str:
    """As in "Stopped at the model-call limit in step 3 (label); 13 unmatched rows kept"."""
    words = f"Stopped at {BRAKES.get(reason, reason)}"
    words += f" in {place}" if place else ""
    words += f" ({note})" if note else ""
    return words + (f"; {', '.join(map(_kept, partial.items()))} kept" if partial else "")


def _kept(item: tuple[str, Any]) -> str:
    name, value = item[0].replace("_", " "), item[1]
    if not isinstance(value, list):
        return name
    return f"{len(value)} {name}" + ("" if name.endswith("s") else " row" if len(value) == 1 else " rows")
