"""Checks on the numbers and durations that users give as options."""

from datetime import timedelta

from handrail._core.errors import Invalid

LONGEST = timedelta(days=3650)


def check_seconds(value: object, what: str, *, zero: bool = False) -> float:
    if not isinstance(value, timedelta) or not timedelta(0) <= value <= LONGEST or not (value or zero):
        raise Invalid(
            f"{what} must be a positive timedelta of at most ten years, such as timedelta(seconds=30), not {value!r}."
        )
    return value.total_seconds()


def check_count(value: object, what: str, *, least: int) -> int:
    if type(value) is not int or value < least:
        raise Invalid(f"{what} must be a whole number of {least} or more, not {value!r}.")
    return value


def check_percent(value: object, what: str, *, most: int = 100) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= most:
        raise Invalid(f"{what} must be a percentage from 0 to {most:,}, not {value!r}.")
    return float(value)
