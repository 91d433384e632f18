"""Advances runs: replay, the gate, the dispatcher and the reconciler."""
