"""Tools for testing flows."""

from handrail.testing._scripted import ScriptedModel

__all__ = ["ScriptedModel"]
