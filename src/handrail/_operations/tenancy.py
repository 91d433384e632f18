"""Tenants' limits and allowances, and schedules."""

from handrail._operations.desk import Desk


class Tenancy(Desk):
    pass
