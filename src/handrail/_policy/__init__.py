"""Judges actions. It can neither execute one nor ask a model."""

from handrail._policy.judge import Policy

__all__ = ["Policy"]
