"""`handrail serve` as a real process."""

import re
from contextlib import contextmanager

from tests.support.cli import spawn


@contextmanager
def serving(*arguments, **options):
    """The process, its address, and the sign-in link if it printed one."""
    with spawn("serve", "--port", 0, *arguments, **options) as process:
        printed = ""
        while "handrail sign-in USER" not in printed:
            printed += (line := process.stdout.readline())
            assert line, process.stderr.read()
        link = re.search(r"http\S+code=\S+", printed)
        yield process, re.search(r"http://127\.0\.0\.1:\d+", printed)[0], link and link[0]
