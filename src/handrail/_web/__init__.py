"""The HTTP API and the console. Each route parses, calls one operation and renders."""
