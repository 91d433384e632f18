"""Tries a release before and while it is rolled out: scenarios, comparisons, shadow runs and forecasts."""
