"""`read_bif`: builds a network from the parsed blocks of a Bayesian Interchange Format file."""

import math
from typing import TypeVar

import numpy as np

from fastml.core.errors import counted, listed
from fastml.io.bif import BifEntry, BifFile, BifProbability, BifVariable
from fastml.models.bayes.graph import Graph
from fastml.models.bayes.network import BayesianNetwork
from fastml.models.bayes.probability_tables import as_distributions, row_name
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath

Block = TypeVar("Block", BifVariable, BifProbability)


def read_bif(path: StrPath, *, encoding: str = "utf-8") -> BayesianNetwork:
    """The network in a BIF file, which may be compressed. Its variables and states are strings, in the file's order.

    A malformed file raises a `ValueError` that names the line and the problem.
    """
    file = BifFile(path, encoding)
    blocks = list(file.declarations())
    variables = _by_name(file, [block for block in blocks if isinstance(block, BifVariable)], "variable")
    probabilities = _by_name(file, [block for block in blocks if isinstance(block, BifProbability)], "probability")
    for block in probabilities.values():
        family = [*block.parents, block.name]
        if unknown := [name for name in family if name not in variables]:
            raise file.error(f"No variable block declares {unknown[0]!r}.", block.line)
        if len(set(family)) < len(family):
            raise file.error(f"The probability block names {max(family, key=family.count)!r} twice.", block.line)
    for name, variable in variables.items():
        if name not in probabilities:
            raise file.error(f"{name!r} has no probability block.", variable.line)
    parents = {name: probabilities[name].parents for name in variables}
    states = {name: variable.states for name, variable in variables.items()}
    try:
        graph = Graph(parents)
    except ValueError as error:
        raise file.error(str(error)) from None
    graph.shapes(list(map(len, states.values())))  # One `default` can stand for a table of any size.
    tables = {name: _parse_table(file, block, states) for name, block in probabilities.items()}
    return BayesianNetwork.from_tables(parents, tables, states=states)


def _by_name(file: BifFile, blocks: list[Block], kind: str) -> dict[str, Block]:
    named: dict[str, Block] = {}
    for block in blocks:
        if (first := named.setdefault(block.name, block)) is not block:
            raise file.error(f"{block.name!r} already has a {kind} block, on line {first.line}.", block.line)
    return named


def _parse_table(file: BifFile, block: BifProbability, states: dict[str, list[str]]) -> Array:
    """An entry for given parent states overrides a `table`, which overrides a `default`, in any order."""
    names = [*block.parents, block.name]
    values = [states[name] for name in names]
    codes = [{state: code for code, state in enumerate(known)} for known in values[:-1]]
    shape = tuple(map(len, values))
    table, lines = np.zeros(shape), np.zeros(shape[:-1], np.int64)
    seen: dict[tuple[str, ...] | str, BifEntry] = {}
    for entry in sorted(block.entries, key=lambda entry: (entry.given != "default", entry.given != "table")):
        if (first := seen.setdefault(entry.given, entry)) is not entry:
            raise file.error(f"{block.name!r} already has the entry {entry.given!r}, on line {first.line}.", entry.line)
        size = math.prod(shape) if entry.given == "table" else shape[-1]
        if len(entry.numbers) != size:
            problem = f"{block.name!r} needs {counted(size, 'number')} here, but has {len(entry.numbers):,}."
            raise file.error(problem, entry.line)
        numbers, index = np.array(entry.numbers), _row_index(file, block, entry, codes)
        if entry.given == "table":  # The variable's own state changes slowest, and its last parent's fastest.
            numbers = np.moveaxis(numbers.reshape(shape[-1], *shape[:-1]), 0, -1)
        table[index], lines[index] = numbers, entry.line
    if not lines.all():
        row = np.unravel_index(lines.argmin(), lines.shape)
        raise file.error(f"There are no probabilities for {row_name(names, values, row)}.", block.line)
    is_flat = "table" in seen and len(shape) > 1
    hint = " In a table, all the numbers for the variable's first state come first." * is_flat

    def error(row: tuple[int, ...], reason: str) -> Exception:
        return file.error(f"The probabilities of {row_name(names, values, row)} {reason}.{hint}", int(lines[row]))

    return as_distributions(table, error)


def _row_index(file: BifFile, block: BifProbability, entry: BifEntry, codes: list[dict[str, int]]) -> tuple[int, ...]:
    if isinstance(entry.given, str):
        return ()
    if len(entry.given) != len(codes):
        problem = f"{block.name!r} has {counted(len(codes), 'parent')}, but the entry is for ({listed(entry.given)})."
        raise file.error(problem, entry.line)
    for parent, state, known in zip(block.parents, entry.given, codes, strict=True):
        if state not in known:
            raise file.error(f"{parent!r} has no state {state!r:.60}. It has {listed(known)}.", entry.line)
    return tuple(known[state] for state, known in zip(entry.given, codes, strict=True))
