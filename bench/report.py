"""Trials summed up: medians, spread, and Handrail's ratios against its targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench.rounds import Plan, Trial
from bench.workloads import CONTENDERS, Metric, Target


@dataclass(frozen=True)
class Comparison:
    """One metric of one workload, with each contender's figure from every round."""

    heading: str
    metric: Metric
    samples: dict[str, list[float]]

    @property
    def medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self.samples.items()}

    @property
    def caption(self) -> str:
        better = "higher" if self.metric.higher_is_better else "lower"
        return f"{self.metric.name}, {self.metric.unit} ({better} is better)"

    def verdict(self, target: Target) -> str:
        unit = f" times {CONTENDERS[target.peer]}" if target.peer else f" {self.metric.unit}"
        wanted = f"{'at least' if self.metric.higher_is_better else 'at most'} {target.bound:g}{unit}"
        medians = self.medians
        if "handrail" not in medians or (target.peer and target.peer not in medians):
            return f"{wanted}: not measured"
        reached = medians["handrail"] / (medians[target.peer] if target.peer else 1)
        met = reached >= target.bound if self.metric.higher_is_better else reached <= target.bound
        return f"{wanted}: {figure(reached)}, {'met' if met else 'MISSED'}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def compare(plan: Plan, trials: list[Trial]) -> Iterator[Comparison]:
    for workload in plan.workloads:
        finished = [trial for trial in trials if trial.workload == workload.name and not trial.error]
        for metric in workload.metrics:
            samples = {
                name: values
                for name in workload.contenders
                if (values := [trial.figures[metric.name] for trial in finished if trial.contender == name])
            }
            if samples:
                yield Comparison(workload.heading(plan.scale), metric, samples)


def markdown(comparisons: list[Comparison]) -> str:
    lines, heading = [], None
    for comparison in comparisons:
        if comparison.heading != heading:
            heading = comparison.heading
            lines += [f"## {heading}", ""]
        lines += [f"| {comparison.caption} | median | lowest | highest | rounds |", "|---|--:|--:|--:|--:|"]
        for name, values in comparison.samples.items():
            figures = " | ".join(figure(summary(values)) for summary in (median, min, max))
            lines.append(f"| {CONTENDERS[name]} | {figures} | {len(values)} |")
        lines.append("")
        if comparison.metric.targets:
            lines += [*(f"- Target {comparison.verdict(target)}" for target in comparison.metric.targets), ""]
    return "\n".join(lines)
