"""What a person can do. The CLI, the API, the console and Python all come through here, and are authorised here."""
