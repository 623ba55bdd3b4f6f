"""Search a folder for a list of words, a block at a time: `python examples/search.py WORDS FOLDER`.

WORDS is a file with one word or phrase a line. Each match is printed as `file:line:word`. As with grep, the exit
status is 0 if something matched, 1 if nothing did, and 2 after an error.
"""

import argparse
import codecs
import json
import os
import sys
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

import lanewise as lw
from lanewise import ops

BLOCK = 4 << 20
MOST_MATCHES = 1 << 20
"""A block with more is searched in halves, so that memory stays bounded whatever matches."""


def read_words(path):
    """Each line once, without blank lines, the white space around it or a byte order mark."""
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):  # Otherwise the bytes stay as they are, which suits older encodings too.
        data = data.decode(encoding, "replace").encode()
    lines = map(bytes.strip, data.removeprefix(codecs.BOM_UTF8).splitlines())
    return list(dict.fromkeys(filter(None, lines)))


def files_under(root, on_error):
    """Regular files, in order of name. Links to folders are not followed."""
    if root.is_file():
        yield root
        return
    for folder, subfolders, names in os.walk(root, onerror=on_error):
        subfolders.sort()
        yield from filter(os.path.isfile, (Path(folder, name) for name in sorted(names)))


class Search:
    def __init__(self, words, ignore_case=False, backend=None):
        self.matcher, self.backend = ops.Matcher(words, ignore_case), backend
        self.overlap = max(map(len, words)) - 1

    def in_file(self, file, advance):
        """The line number and the word's id of each match."""
        data, line = b"", 1
        while True:
            block = file.read(BLOCK)
            data += block
            # A match that starts in the last bytes may end in the next block, so they wait for it.
            settled = max(len(data) - self.overlap, 0) if len(block) == BLOCK else len(data)
            for starts, ids in self.matches(memoryview(data), 0, settled):
                lines = np.searchsorted(ops.line_starts(data, backend=self.backend), starts, side="right") + line - 1
                yield from zip(lines.tolist(), ids.tolist(), strict=True)
            advance(len(block))
            if len(block) < BLOCK:
                return
            data, line = data[settled:], line + data.count(b"\n", 0, settled)

    def matches(self, data, begin, end):
        """Batches of the matches that start from `begin` up to `end`."""
        part = data[begin : end + self.overlap]
        count = self.matcher.count(part, backend=self.backend)
        if count > MOST_MATCHES and end - begin > max(self.overlap, 1):
            yield from self.matches(data, begin, (begin + end) // 2)
            yield from self.matches(data, (begin + end) // 2, end)
        elif count:
            starts, ids = self.matcher.find(part, backend=self.backend)
            yield starts[starts < end - begin] + begin, ids[starts < end - begin]


def size_of(path):
    try:
        return path.stat().st_size
    except OSError:
        return 0  # Opening it will say what is wrong.


def search_folder(search, root):
    """Print every match, and give the exit status."""
    errors, has_matched, console = [], False, Console(stderr=True)
    names = [word.decode(errors="backslashreplace") for word in search.matcher.patterns]
    columns = BarColumn(), DownloadColumn(), TimeRemainingColumn()
    # At a terminal the matches go above the bar. Into a pipe or a file, they go as they are.
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    ) as progress:
        task = progress.add_task("", total=sum(map(size_of, files_under(root, None))))
        for path in files_under(root, errors.append):
            shown = os.fsencode(path).decode(errors="backslashreplace")
            try:
                with path.open("rb") as file:
                    for line, id in search.in_file(file, lambda size: progress.advance(task, size)):
                        print(f"{shown}:{line}:{names[id]}")
                        has_matched = True
            except BrokenPipeError:
                raise
            except OSError as error:
                errors.append(error)
    for error in errors:
        print(error, file=sys.stderr)
    return 2 if errors else int(not has_matched)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", type=Path, help="a file with one word or phrase a line")
    parser.add_argument("folder", type=Path, help="a folder, or one file")
    parser.add_argument("-i", "--ignore-case", action="store_true", help="of ASCII letters")
    parser.add_argument("--backend", help="such as cuda; the default is cpu")
    options = parser.parse_args(arguments)
    try:
        if not (words := read_words(options.words)):
            parser.error(f"{options.words} has no words")
        return search_folder(Search(words, options.ignore_case, options.backend), options.folder)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else the flush at exit fails too.
        return 0
    except (OSError, lw.Error) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())
