"""Real texts that every installation has: the docstrings of the packages that fastml depends on."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("click", "llvmlite", "numba", "numpy", "pyarrow", "scipy")
_MOST_PER_PACKAGE = 1000
_FEWEST_WORDS = 8
# A pattern finds them many times faster than parsing would, and imports nothing.
_DOCSTRING = re.compile(r':\n +r?"""(.*?)"""', re.DOTALL)
_SECTION = re.compile(r"\n *(?:[A-Z][\w ]+\n *---|>>>|:param|\.\. )")


class Docstring(NamedTuple):
    text: str
    package: str


def split_docstrings() -> tuple[list[Docstring], list[Docstring]]:
    """Docstrings to train on, and a fifth to test on. No two begin with the same words."""
    found = [(opening, Docstring(text, package)) for package in PACKAGES for opening, text in _sample(package).items()]
    owners = Counter(opening for opening, _ in found)
    distinct = [docstring for opening, docstring in found if owners[opening] == 1]
    return [docstring for row, docstring in enumerate(distinct) if row % 5], distinct[::5]


def _sample(package: str) -> dict[str, str]:
    texts = islice(_prose(package), _MOST_PER_PACKAGE)
    return {" ".join(text.lower().split()[:_FEWEST_WORDS]): text for text in texts}


def _prose(package: str) -> Iterator[str]:
    """The docstrings, up to their parameters and examples, whose layout would give the package away."""
    for path in _source_files(package):
        for docstring in _DOCSTRING.findall(path.read_text("utf-8", "replace")):
            words = _SECTION.split(docstring, maxsplit=1)[0].split()
            if len(words) >= _FEWEST_WORDS:
                yield " ".join(words)


def _source_files(package: str) -> list[Path]:
    """The package's modules, in a fixed but scattered order, so that the first few stand for all."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return []
    folder = Path(spec.origin).parent
    modules = [module for path in folder.rglob("*.py") if "tests" not in (module := path.relative_to(folder)).parts]
    return [folder / module for module in sorted(modules, key=lambda module: zlib.crc32(module.as_posix().encode()))]
