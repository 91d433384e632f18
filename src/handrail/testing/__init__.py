"""Tools for testing flows."""

from handrail.testing._crashtest import crashtest
from handrail.testing._report import CrashReport
from handrail.testing._scripted import ScriptedModel
from handrail.testing._simulation import Simulation

__all__ = ["CrashReport", "ScriptedModel", "Simulation", "crashtest"]
