"""Resolving which columns of a table hold the texts, the categories, the labels, the weights and the groups."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from fastml.core.column_adapter import Columns
from fastml.core.errors import listed
from fastml.io.line_blocks import Source

ColumnSampler: TypeAlias = Callable[[int], list[str]]  # The first cells of the column at a position.

_COLUMN_NUMBER = re.compile("[1-9][0-9]{0,4}")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")


class ColumnRequest(NamedTuple):
    """One column to look for, by name in any letter case or else by its number from 1."""

    role: str  # "text", "category", "label", "weight", "group" or "keep"
    names: tuple[str, ...]  # In order of preference.
    is_required: bool

    def by_name(self, names: Sequence[str]) -> int | None:
        folded = [name.strip().casefold() for name in names]
        for candidate in self.names:
            if candidate in names:
                return names.index(candidate)
            if candidate.strip().casefold() in folded:
                return folded.index(candidate.strip().casefold())
        return None

    def by_number(self, width: int) -> int | None:
        is_number = _COLUMN_NUMBER.fullmatch(self.names[0]) and int(self.names[0]) <= width
        return int(self.names[0]) - 1 if is_number else None

    def position(self, names: Sequence[str]) -> int | None:
        named = self.by_name(names)
        return self.by_number(len(names)) if named is None else named


class ColumnSpec(NamedTuple):
    """The columns to read: those that the user named, which must exist, or else those of a fitted model."""

    text: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    label: str | None = None
    weight: str | None = None
    group: str | None = None  # It may be a text or category column too.
    model_columns: Columns | None = None
    needs_labels: bool = True
    keep: tuple[str, ...] = ()  # Columns to copy to the output. They may have another role too.
    needs_fixed_types: bool = False  # Whether each of those needs one type throughout, as in Parquet.

    def requests(self) -> list[ColumnRequest]:
        """The inputs in order, the label, and the weight and the group if they are named."""
        known = self.model_columns or Columns(() if self.text else ("text",))
        requests = []
        for role, named, default in ("text", self.text, known.text), ("category", self.category, known.category):
            if named or len(known.inputs) > 1:
                requests += [ColumnRequest(role, (name,), True) for name in named or default]
            else:
                requests += [ColumnRequest(role, (name, role), False) for name in default]
        if self.label is None:
            requests.append(ColumnRequest("label", (known.label or "label", "label"), False))
        else:
            requests.append(ColumnRequest("label", (self.label,), True))
        others = ("weight", self.weight), ("group", self.group)
        return requests + [ColumnRequest(role, (name,), True) for role, name in others if name is not None]

    def kept_requests(self) -> list[ColumnRequest]:
        return [ColumnRequest("keep", (name,), True) for name in self.keep]

    @property
    def needs_columns(self) -> bool:
        return any(request.is_required for request in self.requests())


class ColumnSelection(NamedTuple):
    """A `ColumnSpec` resolved against one table: the positions and names of the columns to read."""

    inputs: list[int]
    label: int | None
    targets: tuple[int | None, int | None]  # The label and weight columns. None if absent or not needed.
    group: int | None
    columns: Columns
    warning: str | None  # To be issued if this selection is used.


def check_no_columns(source: Source, spec: ColumnSpec, format_name: str) -> None:
    """Raise if `spec` asks for columns from a format that has none."""
    if spec.model_columns and len(spec.model_columns.inputs) > 1:
        raise source.error(f"{format_name} have no columns. Give a table with {listed(spec.model_columns.inputs)}.")
    if roles := [request.role for request in spec.requests() if request.is_required]:
        raise source.error(f"{format_name} have no columns. Leave out {_parameters(roles)}.")


def kept_columns(source: Source, names: Sequence[str], spec: ColumnSpec) -> dict[str, int]:
    """The position of each column to copy to the output, by its name in the file."""
    kept = {}
    for request in spec.kept_requests():
        if (position := request.position(names)) is None:
            raise source.error(_missing_message(names, [request], spec))
        if request.by_name(names) is not None:
            check_unique(source, names, names[position])
        kept[_name_at(names, position)] = position
    return kept


def _name_at(names: Sequence[str], position: int) -> str:
    return names[position] if names.count(names[position]) == 1 and names[position] else str(position + 1)


def check_unique(source: Source, names: Sequence[str], name: str) -> None:
    if names.count(name) > 1:
        raise source.error(f"Several columns are called {name!r}. Rename all but one.")


def resolve_columns(source: Source, names: Sequence[str], sample: ColumnSampler, spec: ColumnSpec) -> ColumnSelection:
    """`infer_columns`, with its warning issued."""
    selection = infer_columns(source, names, sample, spec)
    if selection.warning:
        source.warn(selection.warning)
    return selection


def infer_columns(source: Source, names: Sequence[str], sample: ColumnSampler, spec: ColumnSpec) -> ColumnSelection:
    """Select by name, by number or, if at most two columns are left over, by their content."""
    known = spec.model_columns
    if known:
        _check_count(source, "text", spec.text, known.text)
        _check_count(source, "category", spec.category, known.category)
    found = _find(source, names, spec)
    texts, categories = found.get("text", []), found.get("category", [])
    label, weight, group = (found.get(role, [None])[0] for role in ("label", "weight", "group"))
    # pandas writes its index under no name, or under one of these.
    candidates = [at for at, name in enumerate(names) if name and not name.startswith(("__index_level_", "Unnamed: "))]
    assigned = {*texts, *categories, label, weight, group}
    unassigned = [at for at in candidates if at not in assigned]
    is_guess = not texts and not categories
    if is_guess:
        inferred, label = _infer_input(unassigned, sample, label, spec.needs_labels)
        (categories if known and not known.text else texts).extend(inferred)
    elif label is None and len(unassigned) == 1 and spec.needs_labels:
        label = unassigned[0]
    inputs, lacks_label = texts + categories, label is None and spec.needs_labels
    if not inputs or lacks_label:
        raise source.error(_ambiguous_message(names, not inputs, lacks_label))
    name = partial(_name_at, names)
    columns = Columns(tuple(map(name, texts)), tuple(map(name, categories)), None if label is None else name(label))
    warning = _substitute_warning(known, columns) if is_guess and known else None
    if not spec.needs_labels:
        return ColumnSelection(inputs, label, (None, None), None, columns, warning)
    return ColumnSelection(inputs, label, (label, weight), group, columns, warning)


def _find(source: Source, names: Sequence[str], spec: ColumnSpec) -> dict[str, list[int]]:
    """The positions of the requested columns that exist, by role."""
    role_at: dict[int, str] = {}
    found: dict[str, list[int]] = {}
    missing = []
    for request in spec.requests():
        position = request.position(names)
        if position is None:
            missing += [request] * request.is_required
        elif position not in role_at or (request.role == "group" and role_at[position] in ("text", "category")):
            if request.by_name(names) is not None:
                check_unique(source, names, names[position])
            role_at[position] = request.role
            found.setdefault(request.role, []).append(position)
        elif (taken := role_at[position]) == request.role:
            raise source.error(f"`{taken}` names the column {names[position]!r:.80} twice. Name it once.")
        elif request.role != "label" or spec.needs_labels:
            problem = f"The column {names[position]!r:.80} cannot be both {taken} and {request.role}."
            raise source.error(f"{problem} Check `{taken}` and `{request.role}`.")
    if missing:
        raise source.error(_missing_message(names, missing, spec))
    return found


def _check_count(source: Source, role: str, named: Sequence[str], fitted: Sequence[str]) -> None:
    if named and len(named) != len(fitted):
        problem = f"`{role}` names {len(named)} column(s), but the model reads {len(fitted)}: {listed(fitted)}."
        raise source.error(f"{problem} Name as many, in that order, or leave out `{role}`.")


def _infer_input(
    unassigned: list[int], sample: ColumnSampler, label: int | None, needs_labels: bool
) -> tuple[list[int], int | None]:
    """The position of the input in a list, which is empty if that is ambiguous, and the position of the label."""
    if label is None and len(unassigned) == 1 and not needs_labels:
        return unassigned, None
    if label is None and len(unassigned) == 2:
        label = _infer_label({at: sample(at) for at in unassigned})
    others = [at for at in unassigned if at != label]
    if len(others) > 1:  # Some may be ids.
        others = [at for at in others if not all(map(str.isdecimal, sample(at)))]
    if label is None or len(others) != 1:
        return [], label
    return (others if any(letter.isalpha() for cell in sample(others[0]) for letter in cell) else []), label


def _infer_label(cells: dict[int, list[str]]) -> int | None:
    """The only column in which over a quarter of the cells are decimal fractions, or else the less varied one.

    The latter counts only if at least a quarter of its cells are repeats. Both thresholds are heuristics: where they
    fail, the user has to name the columns.
    """
    fractions = [at for at, column in cells.items() if 4 * len(list(filter(_FRACTION.fullmatch, column))) > len(column)]
    if len(fractions) == 1:
        return fractions[0]
    label = min(cells, key=lambda at: (len(set(cells[at])), sum(map(len, cells[at]))))
    return label if len(set(cells[label])) <= 0.75 * len(cells[label]) else None


def _substitute_warning(model_columns: Columns, chosen: Columns) -> str:
    return (
        f"There is no column {listed(model_columns.inputs)}, so the column {listed(chosen.inputs)} is read instead. "
        f"Confirm or change that with `{'text' if chosen.text else 'category'}`."
    )


def _missing_message(names: Sequence[str], missing: list[ColumnRequest], spec: ColumnSpec) -> str:
    for request in missing:
        if getattr(spec, request.role):
            return f"`{request.role}` names {request.names[0]!r}, but the columns are {listed(names)}."
    return (
        f"The model reads {listed([request.names[0] for request in missing])}, but the columns are {listed(names)}. "
        f"Add what is missing, or name other columns with {_parameters([r.role for r in missing])}."
    )


def _ambiguous_message(names: Sequence[str], lacks_text: bool, lacks_label: bool) -> str:
    if len(names) == 1 and lacks_label:
        return (
            f"Found only the column {listed(names)}. Each row needs a text and a label, "
            "with a tab, comma or semicolon between them, or a label that starts with __label__."
        )
    roles = ["text"] * lacks_text + ["label"] * lacks_label
    return (
        f"Cannot tell which column holds the {' and which the '.join(roles)}. The columns are {listed(names)}. "
        f"Choose with {_parameters(roles)}, by name or by number from 1."
    )


def _parameters(roles: list[str]) -> str:
    """Each role is also a parameter's name. The command line rewrites names in backticks as its flags."""
    return " and ".join(f"`{role}`" for role in dict.fromkeys(roles))
