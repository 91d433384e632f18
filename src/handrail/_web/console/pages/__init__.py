"""To add a page: write a module with a `router` and a template, list it here, and give it a place in `sections`."""

from handrail._web.console.pages import (
    attention,
    audit,
    dashboard,
    inbox,
    reconciliation,
    releases,
    run,
    runs,
    schedules,
    start,
    switches,
)

PAGES = (attention, inbox, runs, run, start, reconciliation, switches, schedules, releases, dashboard, audit)
