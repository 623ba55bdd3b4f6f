"""From bytes to lines of tokens. No pattern here backtracks, so the time is linear in the text's length."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NoReturn

from lanewise.errors import CompileError, Diagnostic, Site
from lanewise.ir import limits

_STATEMENT = re.compile(r"(?:\s++|#[^\n]*+)*+([^\n]*+)")
_TOKEN = re.compile(r'\s*+(@?"(?:[^"\\]++|\\.)*+"?(?:\.[0-9]++)?|[@%]?[-+.\w]++|[^#]|)')
_UNDECODED = re.compile("[\ud800-\udfff]")
_STRING = json.JSONDecoder(strict=False)
_QUOTED_WIDTH = 160


def refuse(code: str, site: Site, message: str, fix: str) -> NoReturn:
    raise CompileError([Diagnostic(code, message, fix, site)]) from None


def decode(data: str | bytes, file: str) -> str:
    """The text with no byte-order mark and with `\\n` between lines. Its size is checked first."""
    size = len(data)
    if isinstance(data, str) and size <= limits.TEXT_BYTES and not data.isascii():
        size = len(data.encode("utf-8", "replace"))
    if size > limits.TEXT_BYTES:
        message = f"The text is longer than {limits.TEXT_BYTES >> 20} MiB, which is the limit."
        refuse("text-too-large", Site(file, 1), message, "check that this is the right file, or split the kernel.")
    return _with_plain_newlines(data if isinstance(data, str) else _decode_bytes(data, file)).lstrip("\ufeff")


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_bytes(data: bytes, file: str) -> str:
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        # Bytes of an older encoding do no harm in a comment. `Line` refuses them anywhere else.
        return data.decode(encoding, "surrogateescape")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _with_plain_newlines(data[: error.start].decode(encoding)).count("\n") + 1
        message = f"The text begins as {encoding.upper()}, but byte {error.start:,} is not."
        refuse("text-encoding", Site(file, line), message, "get the file again, or save it as UTF-8.")


def statements(text: str, file: str) -> Iterator[Line]:
    """Each line that has more than blanks and a comment."""
    number, position = 1, 0
    while (match := _STATEMENT.match(text, position)) and match[1]:
        number += text.count("\n", position, match.start(1))
        start = text.rfind("\n", position, match.start(1)) + 1
        position = match.end()
        yield Line(text[start:position], file, number)


def printable(text: str) -> str:
    """As many characters, with none that a terminal would obey or hide."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in text)


def shown(token: str) -> str:
    """A token, for a message."""
    if len(token) == 1 and not token.isprintable():
        return f"the character U+{ord(token):04X}"
    return f"`{printable(token[:40])}{'...' * (len(token) > 40)}`" if token else "the end of the line"


class Line:
    """A cursor over one statement. `token` is the next token, and is empty at the end or at a comment."""

    def __init__(self, text: str, file: str, number: int) -> None:
        self._text, self._file, self.number = text, file, number
        self.token = ""
        self.start = self._end = self._taken_end = 0
        self._advance()
        self._first = self.start

    def _advance(self) -> None:
        match = _TOKEN.match(self._text, self._end)
        assert match is not None, "the pattern matches anywhere"
        self._taken_end = self._end
        self.token, (self.start, self._end) = match[1], match.span(1)

    def take(self) -> str:
        token = self.token
        self._advance()
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self._advance()
        return True

    def expect(self, token: str, fix: str) -> None:
        if not self.accept(token):
            self.unexpected(shown(token), fix)

    def string(self, quoted: str) -> tuple[str, str]:
        """What `quoted`, the JSON string in the next token, stands for, and what follows it in the token."""
        self._check_encoding()
        try:
            value, end = _STRING.raw_decode(quoted)
        except json.JSONDecodeError as error:
            problem = "has no closing quote" if error.msg.startswith("Unterminated") else "has a bad escape"
            self.fail("text-literal", f"This string {problem}.", r"write it as JSON does, with \", \\ and \n.")
        return value, quoted[end:]

    def _check_encoding(self) -> None:
        if _UNDECODED.search(self.token):
            self.fail("text-encoding", "This line has bytes that are not UTF-8.", "save the file as UTF-8.")

    def unexpected(self, wanted: str, fix: str) -> NoReturn:
        self._check_encoding()
        self.fail("text-syntax", f"Expected {wanted}, but found {shown(self.token)}.", fix)

    def fail(self, code: str, message: str, fix: str, since: int | None = None) -> NoReturn:
        """Point at the next token, or at what has been taken `since` a column."""
        start, end = (self.start, self._end) if since is None else (since, self._taken_end)
        refuse(code, self._site(start if end > start else self._taken_end, end), message, fix)

    def site(self, regions: tuple[str, ...] = ()) -> Site:
        """The site of all the tokens that have been taken."""
        return self._site(self._first, self._taken_end, regions)

    def _site(self, start: int, end: int, regions: tuple[str, ...] = ()) -> Site:
        left = 0 if end <= _QUOTED_WIDTH else max(start - _QUOTED_WIDTH // 4, 0)
        source = printable(self._text[left : left + _QUOTED_WIDTH])
        return Site(self._file, self.number, source, start - left, max(end - start, 1), regions=regions)
