"""The manual's pages, taken apart: code blocks, links, headings and the command lines that they show."""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.services import ROOT

_FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_SPAN = re.compile(r"`([^`]+)`")
_LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|\bsrc=\"([^\"]+)\"")
_QUOTED = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")
# `handrail` where a shell would take it for the program, up to the end of that command.
_COMMAND = re.compile(
    r"(?:^|[|;&(]|\$ |: |bin/|-m |\brun )\s*(?:[A-Z_]+=\S* +)*handrail +((?:(?! [|#>]|[;&)]).)+)", re.MULTILINE
)
_SHELL = ("", "sh", "bash", "console", "text")


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def prose(self):
        return _FENCE.sub("", self.text)

    def fences(self):
        """Each code block as (language, code), in order."""
        found = _FENCE.findall(self.text)
        return [(language.strip(), re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in found]

    def blocks(self, *languages):
        return [code for language, code in self.fences() if language in languages]

    def links(self):
        """The relative ones."""
        targets = (link or image for link, image in _LINK.findall(_SPAN.sub("", self.prose)))
        return [target for target in targets if not re.match(r"[a-z]+:", target)]

    def anchors(self):
        """As GitHub names them."""
        headings = re.findall(r"(?m)^#+ (.+)", self.prose)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def commands(self):
        """The words after `handrail` in each command line, with quoted values left out."""
        spans = [" ".join(span.split()) for span in _SPAN.findall(self.prose)]
        code = "\n".join([*self.blocks(*_SHELL), *spans]).replace("\\\n", " ")
        return [line.split() for line in _COMMAND.findall(_QUOTED.sub("VALUE", code)) if line.strip()]


def all_pages():
    folders = ("docs", "examples", "deploy", "ops")
    paths = [*ROOT.glob("*.md"), *(path for folder in folders for path in (ROOT / folder).rglob("*.md"))]
    return [Page(path) for path in sorted(paths)]
