"""Users' names and text, made safe to stand in C++ and WGSL."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from lanewise.errors import Site

_LONGEST_NAME = 48
_LONGEST_COMMENT = 240


class Namer:
    """Gives distinct identifiers. Each ends in one underscore, as no keyword, macro or name of ours does."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", wanted[:_LONGEST_NAME]))
        if not stem[:1].isalpha():
            stem = f"n{stem}"
        name = f"{stem}_"
        while name in self._taken:
            self._clashes[stem] += 1
            name = f"{stem}{self._clashes[stem] + 1}_"
        self._taken.add(name)
        return name


def comment(text: str) -> str:
    """A comment of exactly one line."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST_COMMENT])
    # A final backslash, or the trigraph for one, would swallow the next line.
    text = re.sub(r"\?(?=\?)|\*(?=/)|/(?=\*)", r"\g<0> ", text).rstrip("\\ ")
    return f"// {text}"


def signposts(last: Site, site: Site) -> Iterator[str]:
    """Comments that say where the next statement comes from, if the last came from elsewhere."""
    if site.regions != last.regions:
        yield comment(f"region {' > '.join(site.regions)}" if site.regions else "end of region")
    if site.line and (site.file, site.line) != (last.file, last.line):
        yield comment(f"{PurePath(site.file).name}:{site.line}: {site.source.strip()}")
