"""A parser for BIF, the interchange format for Bayesian networks. It yields variable and probability blocks.

Commas and bars between words count as whitespace, comments are those of C++, and a name may be in double quotes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fastml.core.errors import DataFileError
from fastml.io.line_blocks import File
from fastml.runtime.files import StrPath

MAX_BIF_BYTES = 2**28
_SKIPPED = r"(?:[\s,|]++|//[^\n]*+|/\*.*?\*/)*+"
_WORD = r'(?:[^\s,|"(){}\[\];/]|/(?![/*]))++'
_TOKEN = re.compile(rf'{_SKIPPED}(?P<token>"[^"\n]*+"|{_WORD}|/\*|.|\Z)', re.DOTALL)
_REST_OF_PROPERTY = re.compile(r'(?:"[^"\n]*+"|[^;{}]|\{[^;{}]*+\})*+;')
_NUMBER = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)
_NOT_NAMES = {*'(){}[];"', "/*", ""}
_DESCRIPTIONS = {"": "the end of the file", '"': "a quote that is not closed", "/*": "a comment that is not closed"}


class BifVariable(NamedTuple):
    name: str
    states: list[str]
    line: int


class BifEntry(NamedTuple):
    given: tuple[str, ...] | str  # The parents' states, or else "table" or "default".
    numbers: list[float]
    line: int


class BifProbability(NamedTuple):
    name: str
    parents: list[str]
    entries: list[BifEntry]
    line: int


class BifFile(File):
    """Recursive descent with one token of lookahead: `_token`, on `_line`, which is empty at the end of the file."""

    def __init__(self, path: StrPath, encoding: str) -> None:
        super().__init__(path, encoding)
        content = bytearray()
        for block in self.blocks():
            content += block.data
            if len(content) > MAX_BIF_BYTES:
                raise self.error(f"The file is longer than the limit of {MAX_BIF_BYTES >> 20} MiB.")
        self._text, self._token, self._start, self._end, self._line = content.decode().rstrip(), "", 0, 0, 1
        self._advance()

    def declarations(self) -> Iterator[BifVariable | BifProbability]:
        while self._token:
            line = self._line
            match self._expect("network", "variable", "probability"):
                case "network":
                    self._names("{")
                    self._statement("}")
                case "variable":
                    yield self._variable(line)
                case "probability":
                    yield self._probability(line)
            if self._token == ";":
                self._advance()

    def _variable(self, line: int) -> BifVariable:
        name = self._name("a variable's name")
        self._expect("{")
        self._statement("type")
        self._expect("discrete")
        self._expect("[")
        states_line, size = self._line, self._name("the number of states")
        self._expect("]")
        self._expect("{")
        states = self._names("}")
        if not states or size.lstrip("0") != str(len(states)):
            raise self.error(f"{name!r} is to have {size!r:.40} states, but lists {len(states)}.", states_line)
        if len(set(states)) < len(states):
            raise self.error(f"{name!r} has the state {max(states, key=states.count)!r} twice.", states_line)
        self._expect(";")
        self._statement("}")
        return BifVariable(name, states, line)

    def _probability(self, line: int) -> BifProbability:
        self._expect("(")
        name, parents = self._name("a variable's name"), self._names(")")
        entries: list[BifEntry] = []
        self._expect("{")
        while True:
            self._skip_properties()
            entry_line, kind = self._line, self._expect("(", "table", "default", "}")
            if kind == "}":
                return BifProbability(name, parents, entries, line)
            entries.append(BifEntry(tuple(self._names(")")) if kind == "(" else kind, self._numbers(name), entry_line))

    def _numbers(self, name: str) -> list[float]:
        numbers = []
        while _NUMBER.fullmatch(self._token):
            numbers.append(float(self._advance()))
        if self._token != ";":
            raise self._unexpected(f"a probability of {name!r} or ';'")
        self._advance()
        return numbers

    def _names(self, closing: str) -> list[str]:
        names = []
        while self._token != closing:
            names.append(self._name(f"a name or {closing!r}"))
        self._advance()
        return names

    def _name(self, expected: str) -> str:
        if self._token in _NOT_NAMES:
            raise self._unexpected(expected)
        return self._advance().strip('"')

    def _statement(self, opening: str) -> None:
        self._skip_properties()
        self._expect(opening)

    def _skip_properties(self) -> None:
        """A property is free text up to a semicolon, and means something only to the program that wrote it."""
        while self._token.lower() == "property":
            if not (rest := _REST_OF_PROPERTY.match(self._text, self._end)):
                raise self.error("The property does not end in ';'.", self._line)
            self._end = rest.end()
            self._advance()

    def _expect(self, *tokens: str) -> str:
        if self._token.lower() not in tokens:
            raise self._unexpected(" or ".join(map(repr, tokens)))
        return self._advance().lower()

    def _advance(self) -> str:
        """Consume the current token, and return it."""
        found = _TOKEN.match(self._text, self._end)
        assert found  # The pattern's last alternatives match any character, or the end.
        previous, start = self._token, self._start
        self._token, (self._start, self._end) = found["token"], found.span("token")
        self._line += self._text.count("\n", start, self._start)
        return previous

    def _unexpected(self, expected: str) -> DataFileError:
        found = _DESCRIPTIONS.get(self._token, f"{self._token!r:.60}")
        hint = " XMLBIF is another format: save the network as plain BIF." * self._text.startswith("<")
        return self.error(f"Expected {expected}, but found {found}.{hint}", self._line)
