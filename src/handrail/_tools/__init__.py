"""Executes requests that the gate has already bound and allowed."""

from handrail._tools.classify import classify
from handrail._tools.executor import Executor, run_function

__all__ = ["Executor", "classify", "run_function"]
