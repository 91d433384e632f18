"""Measures of runs, the same for the CLI, the dashboard and Prometheus."""

from handrail._operations.desk import Desk


class Measuring(Desk):
    pass
