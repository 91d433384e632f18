"""A flow served as an A2A agent. a2a_partner.py delegates to it.

handrail users add shop --role starter
export DESK_TOKEN=$(handrail tokens add shop)
handrail a2a --app examples/a2a_desk.py &
"""

from handrail import App, Run

app = App("desk")
WATCH_LIST = {"shady holdings"}


@app.read
def is_listed(company: str) -> bool:
    return company.casefold() in WATCH_LIST


@app.flow
async def screen(run: Run, company: str) -> str:
    """Say whether a company is `clear` or `listed`."""
    return "listed" if await is_listed(company) else "clear"
