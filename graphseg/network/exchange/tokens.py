"""Read a text file word by word, with errors that name the line."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from itertools import islice
from pathlib import Path

from ...core.errors import InputError
from ...core.limits import check_memory

_COMMENT = re.compile(r"#.*|^c(?:[ \t].*)?$", re.MULTILINE)


def read_text(path: str | os.PathLike[str]) -> str:
    """Read a model's file, in UTF-8 or, as PowerShell and Notepad may save it, in UTF-16."""
    try:
        check_memory(40 * Path(path).stat().st_size, f"Reading {path}", "Use a smaller model.")
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if data.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it first, with gunzip.")
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")


class Tokens:
    """The words of a file, whatever white space parts them, less ``#`` and ``c`` comments."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        text = read_text(path)
        self._text = _COMMENT.sub("", text) if "#" in text or "c" in text else text
        self.words = self._text.split()
        self.position = 0

    @property
    def left(self) -> int:
        """The number of words not yet read."""
        return len(self.words) - self.position

    def word(self, what: str) -> str:
        """Read one word."""
        return self.words[self.skip(1, what)]

    def skip(self, count: int, what: str) -> int:
        """Pass over some words, and give the position of the first."""
        if self.position + count > len(self.words):
            more = f": {count:,} numbers are needed, and {self.left:,} are left" * (count > 1)
            problem = f"the file ends early, at {what}{more}. Is it truncated?"
            raise self.error(problem, len(self.words) - 1)
        self.position += count
        return self.position - count

    def integer(self, what: str, least: int, most: int) -> int:
        """Read a whole number from ``least`` to ``most``."""
        word = self.word(what)
        if not (word.isdecimal() and len(word) < 20 and least <= int(word) <= most):
            span = f"{least:,}" if least == most else f"a whole number from {least:,} to {most:,}"
            raise self.error(f"{what} must be {span}, not {word[:30]!r}.")
        return int(word)

    def count(self, what: str, least: int = 0) -> int:
        """Read how many things follow. Each takes a word, so the file's length is the limit."""
        count = self.integer(what, least, 10**18)
        if count > self.left:
            raise self.error(
                f"{what} is {count:,}, but only {self.left:,} numbers follow. The count is wrong, "
                "or the file is truncated."
            )
        return count

    def line_lengths(self) -> list[int]:
        """Count the words on each line that has any."""
        return [len(words) for line in self._text.splitlines() if (words := line.split())]

    def finish(self, what: str) -> None:
        """Refuse any words that are left."""
        if self.left:
            word = self.words[self.position][:30]
            raise self.error(f"{word!r} follows {what}. Is a count too low?", self.position)

    def error(self, problem: str, position: int | None = None) -> InputError:
        """Make an error that names the line of a word: by default, of the last one read."""
        position = self.position - 1 if position is None else position
        word = next(islice(re.finditer(r"\S+", self._text), max(position, 0), None), None)
        line = 1 + self._text.count("\n", 0, word.start() if word else 0)
        return InputError(f"{self.path}, line {line}: {problem}")
