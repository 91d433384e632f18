"""A stdio server that notes each call in a file, and dies in the middle of the first call of each tool."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

server, notes = MCPServer("mortal"), Path(sys.argv[1])


def note(name):
    first = name not in notes.read_text().split()
    with notes.open("a") as file:
        print(name, file=file)
    if first:
        os._exit(1)
    return "done"


server.tool(name="look")(lambda: note("look"))
server.tool(name="pay")(lambda: note("pay"))
server.run()
