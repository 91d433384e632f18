"""The gate that a candidate must pass."""

import math
from collections.abc import Sequence, Set

from handrail._core.releases import ANY, Release
from handrail._releases.reports import Case, Measure, Terms, Verdict, figure

Z = 1.96
LATENCY_SLACK = 0.5  # seconds for a run; less than that is noise
NAMED = 5  # scenarios in one reason


def interval(improved: int, regressed: int, total: int) -> tuple[float, float]:
    """The adjusted Wald interval for paired shares: one is added to each kind of disagreement."""
    up, down = (improved + 1) / (total + 2), (regressed + 1) / (total + 2)
    spread = Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(up - down - spread, -1.0), min(up - down + spread, 1.0)


def change(cases: Sequence[Case]) -> tuple[int, int, int]:
    improved = sum(case.candidate and not case.current for case in cases)
    return improved, sum(case.regressed for case in cases), len(cases)


def untried(current: Release, candidate: Release, flows: Set[str], asked: Set[tuple[str, str]]) -> list[str]:
    """The candidate's changes that made no difference to these root flows, and these model steps of flows."""
    reached = {target for flow, step in asked for target in (ANY, flow, f"{flow}/{step}", f"{ANY}/{step}")}
    changes = [
        *(f"the model for {t}" for t, _ in candidate.models.items() - current.models.items() if t not in reached),
        *(f"the prompt for {t}" for t, _ in candidate.prompts.items() - current.prompts.items() if t not in reached),
        *(f"version {v} of {f}" for f, v in candidate.versions.items() - current.versions.items() if f not in flows),
    ]
    if not changes:
        return []
    steps = _some(sorted(f"{flow}/{step}" for flow, step in asked)) or "none"
    advice = f"Correct the name, or add a scenario. The model steps that ran: {steps}."
    return [f"No scenario reached {_some(sorted(changes))}. {advice}"]


def left_out(critical: Sequence[str]) -> list[str]:
    return [f"Critical, and left out until `handrail eval review`: {_some(critical)}."] if critical else []


def judge(
    cases: Sequence[Case], measures: Sequence[Measure], terms: Terms, unfinished: str | None, gaps: Sequence[str] = ()
) -> tuple[Verdict, list[str]]:
    """Critical scenarios and permissions are judged one by one, so no average can make up for them.

    `gaps` say what was not tried, and with any of them a candidate cannot pass.
    """
    against = []
    if failed := [case.name for case in cases if case.critical and not case.candidate]:
        against.append(f"Critical, and not perfect: {_some(failed)}.")
    if new := [f"{tool} in {case.name}" for case in cases for tool in case.new_permission_failures]:
        against.append(f"New permission failures: {_some(new)}.")
    if unfinished is not None:
        return "refused" if against else "inconclusive", [*against, unfinished]
    improved, regressed, total = change(cases)
    low, high = interval(improved, regressed, total)
    tally = f"{regressed} of {total} scenarios regressed and {improved} improved"
    span = f"the change lies between {low * 100:+.1f} and {high * 100:+.1f} points (95%)"
    if high < 0 or (regressed - improved) * 100 > terms.margin * total:
        against.append(f"Quality is worse: {tally}.")
    against += _dearer({measure.name: measure for measure in measures}, terms)
    if against:
        return "refused", [*against, *gaps]
    if low * 100 < -terms.margin:
        advice = _needed(improved / total, regressed / total, total, terms.margin)
        return "inconclusive", [f"The sample is too small to tell: {tally}, so {span}. {advice}", *gaps]
    if gaps:
        return "inconclusive", list(gaps)
    return "passed", [f"Quality is no worse, within {terms.margin:g} points: {tally}, so {span}."]


def _dearer(measures: dict[str, Measure], terms: Terms) -> list[str]:
    """Tokens stand in for cost where a model has no price."""
    priced = measures["cost"].current and measures["cost"].candidate
    limits = (("cost" if priced else "tokens", terms.max_cost, 0.0), ("latency", terms.max_latency, LATENCY_SLACK))
    reasons = []
    for name, percent, slack in limits:
        old, new = measures[name].current or 0.0, measures[name].candidate or 0.0
        if new > max(old * (1 + percent / 100), old + slack):
            growth = f"from {figure(name, old)} to {figure(name, new)} for a run"
            reasons.append(f"{name.capitalize()} rose {growth}, which is more than the agreed {percent:g}%.")
    return reasons


def _needed(up: float, down: float, total: int, margin: float) -> str:
    size = total
    while (size := size + 1 + size // 50) < 1_000_000:
        if interval(round(up * size), round(down * size), size)[0] * 100 >= -margin:
            return f"At these rates it takes about {size:,} to rule out a loss of {margin:g} points."
    return f"At these rates no sample would rule out a loss of {margin:g} points."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")
