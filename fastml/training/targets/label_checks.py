"""The last check on the training labels of texts, from files, frames and Dask alike.

It looks for what an export leaves behind: a wrong column, unsplit lists, missing-value markers, misspellings, headers
and footers. Any of these may be real classes, so it only warns or refuses, and never changes a label. Its thresholds
are heuristics, set so that it is silent on the public data sets of the benchmarks.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError, LabelWarning, counted, listed, warn
from fastml.core.labels import Labels, label_key
from fastml.core.targets import labels_are_mostly_unique

_MAX_TAGS = 5000  # Multi-label data may have this many labels, however few rows it has.
_EDGE_ROWS = 3  # Survey tools write up to three rows of headers.
_LARGE_CLASS = 10
_RARE = 0.25  # Of the rows of a label's twin.
_COMMON = 0.1  # Of the labels. Among the 736 tags of a cooking forum, 6% are two others with a hyphen.
_SEPARATOR = re.compile(r" (?:and|or) |(?:(?! (?:and|or) )[\W_])+", re.IGNORECASE)
_IN_WORDS, _IN_PHRASES = re.compile(r"[-_.']"), re.compile(r"[-_.'/&+: ]+| (?:and|or) ", re.IGNORECASE)
_BRACKETS = "<>[](){}'\" \t\r\n"
_DECIMAL_POINT, _DECIMAL_COMMA = re.compile(r"[-+]?\d*+\.\d++"), re.compile(r"[-+]?[\d.]*+(,\d++)?")
_JSON = re.compile(r"""\{\s*+['"].*['"]\s*+:.*\}|\[\s*+[\[{'"].*\]""", re.DOTALL)
_MARKER = re.compile(r"(?i:n/?a|n\.a\.|<na>|nan|null|undefined|\(blank\))|None|NaT|\\N|#\S+[!?]|#N/?[AVD]|[-–—?.\s]*")
_STRAY = re.compile(r"^[\W_]+|[\W_]+$")
_NOT_STRAY = re.compile(r"(\w|[A-Z]{2,3})[-+#*]+|[-+<>=≤≥~.]+ ?\d.*|\d.*[+%]")  # Grades, C++ and C#, and amounts.


@dataclass
class LabelSurvey:
    """What the check needs to know of consecutive rows. Surveys add up over batches and partitions."""

    counts: Counter[Any] = field(default_factory=Counter)  # In order of first appearance.
    n_rows: int = 0
    set_sizes: set[int | None] = field(default_factory=set)  # None stands for rows with a plain label.
    first: list[Any] = field(default_factory=list)
    last: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, labels: Labels) -> "LabelSurvey":
        names, codes, offsets = labels
        counts = Counter(dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True)))
        sizes = {None} if offsets is None else set(np.unique(np.diff(offsets)).tolist())
        first, last = ([names[code] for code in edge.tolist()] for edge in (codes[:_EDGE_ROWS], codes[-_EDGE_ROWS:]))
        return cls(counts, labels.n_rows, sizes, first, last)

    def extend(self, later: "LabelSurvey") -> None:
        self.counts.update(later.counts)
        self.n_rows, self.set_sizes = self.n_rows + later.n_rows, self.set_sizes | later.set_sizes
        self.first, self.last = (self.first + later.first)[:_EDGE_ROWS], (self.last + later.last)[-_EDGE_ROWS:]


def check_training_labels(
    surveys: Sequence[LabelSurvey], task: str | None, files: str | None = None, columns: Columns | None = None
) -> None:
    """Raise if the labels are implausible, and warn if some are doubtful. Each of the `files` has one survey."""
    if not any(survey.counts for survey in surveys):  # The targets are numbers.
        return
    for problem, is_fatal in _LabelCheck(
        surveys, task, files is not None, columns.label if columns else None
    ).findings():
        if is_fatal:
            raise DataFileError(f"{files}: {problem}") if files else ValueError(problem)
        warn(LabelWarning, f"{files}: {problem}" if files else problem)


class _Finding(NamedTuple):
    problem: str
    is_fatal: bool = False


class _LabelCheck:
    def __init__(self, surveys: Sequence[LabelSurvey], task: str | None, in_files: bool, column: str | None) -> None:
        self._task, self._in_files, self._column = task, in_files, column
        self._counts: Counter[str] = Counter()
        spelling: dict[str, str] = {}
        for survey in surveys:
            for label, count in survey.counts.items():  # Only in files are 1 and 1.0 one class.
                self._counts[spelling.setdefault(label_key(label), label) if in_files else str(label)] += count
        self._n_rows = sum(survey.n_rows for survey in surveys)
        self._set_sizes = {size for survey in surveys for size in survey.set_sizes}
        self._has_several = bool(self._set_sizes - {None, 0, 1})
        self._edges = {str(label): None for survey in surveys for label in survey.first + survey.last}

    def findings(self) -> Iterator[_Finding]:
        n_labels = len(self._counts)
        are_too_many = labels_are_mostly_unique(n_labels, self._n_rows)
        are_too_many &= self._set_sizes == {None} or n_labels > _MAX_TAGS
        yield from self._headers_and_footers()
        if self._task != "classify" and not (are_too_many and all(map(_DECIMAL_COMMA.fullmatch, self._counts))):
            yield from self._json()
            yield from self._joined(only_if_common=are_too_many)
        if are_too_many:
            place = f" in the column {self._column!r}" if self._column else ""
            yield _Finding(
                f"{self._n_rows:,} rows have {n_labels:,} different labels{place}, so it looks like the wrong column. "
                f"Check {'`label`' if self._in_files else 'y'} or, to predict numbers, use `TextRegressor`.",
                is_fatal=True,
            )
        yield from self._sets()
        yield from self._markers()
        yield from self._twins()

    def _headers_and_footers(self) -> Iterator[_Finding]:
        singles = [label for label, count in self._counts.items() if count == 1]
        others = [count for count in self._counts.values() if count > 1]
        if singles and others and median(others) >= _LARGE_CLASS and all(label in self._edges for label in singles):
            yield _Finding(
                f"Only one row, at the top or the bottom, has the label {listed(singles, ' or ')}, "
                f"so it may be a header or a footer. If it is, {self._how_to_drop(singles)}."
            )

    def _json(self) -> Iterator[_Finding]:
        if label := next(filter(_JSON.fullmatch, self._counts), None):
            yield _Finding(
                f"The label {label!r:.80} is JSON, but no list of labels or object of scores. Write plain labels, "
                'or keep it as a class with `task="classify"`.',
                is_fatal=True,
            )

    def _joined(self, *, only_if_common: bool) -> Iterator[_Finding]:
        """The less natural a separator is in a name, the fewer labels it takes."""
        findings = []
        for separator, labels in _joined_labels(list(self._counts)):
            is_common = len(labels) >= max(2, _COMMON * len(self._counts))
            in_words = _IN_WORDS.fullmatch(separator)
            in_phrases = _IN_PHRASES.fullmatch(separator) and labels[0][0] not in _BRACKETS
            if not is_common and (only_if_common or in_words or (in_phrases and self._has_several)):
                continue
            is_sure = not in_phrases or (is_common and not in_words) or self._task == "multilabel"
            problem = f"The label {labels[0]!r:.80} looks like a list of other labels. {self._how_to_split(separator)}"
            findings.append(_Finding(problem, is_sure and (None in self._set_sizes or not self._has_several)))
        if findings:
            yield max(findings, key=lambda finding: finding.is_fatal)

    def _sets(self) -> Iterator[_Finding]:
        if self._set_sizes == {2} and set(map(label_key, self._counts)) == {"0", "1"}:
            yield _Finding("Each row's list holds only 0 and 1, like a one-hot row. List the labels themselves.", True)
        elif self._task is None and 0 in self._set_sizes and not self._has_several and len(self._counts) > 1:
            yield _Finding(
                "No row has two labels, and some have none, which this multi-label model learns too. "
                'If those rows are unfinished, leave them out with `task="classify"`.'
            )
        elif self._task == "multilabel" and self._set_sizes == {1} and any(map(_SEPARATOR.search, self._counts)):
            yield _Finding(f"No row has two labels. {self._how_to_split('...', may_keep=False)}")

    def _markers(self) -> Iterator[_Finding]:
        markers = list(filter(_MARKER.fullmatch, self._counts))
        codes = {label: count for label, count in self._counts.items() if label_key(label).isdecimal()}
        others = list(self._counts.keys() - codes - set(markers))
        # One negative number beside the classes' codes is a marker, unless it is the third sentiment of -1, 0 and 1.
        if len(codes) > 1 and len(others) == 1 and label_key(others[0]).removeprefix("-").isdecimal():
            is_rare = 2 * self._counts[others[0]] < min(codes.values())
            markers += others * (is_rare or len(codes) > 2 or label_key(others[0]) != "-1")
        if markers:
            n_rows = counted(sum(map(self._counts.__getitem__, markers)), "row")
            yield _Finding(
                f"The label {listed(markers, ' or ')}, in {n_rows}, is learnt as a class. "
                f"If it marks a missing label, {self._how_to_drop(markers)}."
            )

    def _twins(self) -> Iterator[_Finding]:
        commonest: dict[str, str] = {}
        for label, count in self._counts.most_common():
            twin = commonest.setdefault(folded := _folded(label), label)
            if (
                twin == label
                and (stem := _STRAY.sub("", folded)) != folded
                and stem
                and not _NOT_STRAY.fullmatch(label)
            ):
                twin = commonest[stem] if count <= _RARE * self._counts[commonest.get(stem, label)] else label
            if twin != label:
                yield _Finding(
                    f"{twin!a:.80} and {label!a:.80}, in {counted(count, 'row')}, look alike but are two classes. "
                    "If they are one, spell them the same."
                )
                return

    def _how_to_drop(self, labels: list[str]) -> str:
        if not self._in_files:
            return "drop such rows"
        options = " and ".join(f"`missing={label!r:.80}`" for label in labels[:_EDGE_ROWS])
        return f"leave such rows out with {options}"

    def _how_to_split(self, separator: str, *, may_keep: bool = True) -> str:
        how = f"with `label_separator={separator!r}`" if self._in_files else "into lists"
        how = f'with `task="multilabel"` or {how}' if separator == "," and self._task is None else how
        keep = ', or keep each as one class with `task="classify"`' if may_keep and not self._has_several else ""
        return f"Split such labels {how}{keep}."


def _folded(label: str) -> str:
    return label_key(" ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix("."))


def _joined_labels(labels: list[str]) -> list[tuple[str, list[str]]]:
    """Each separator with the labels that it splits into other labels, the one that explains most first."""
    splits: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for label in filterfalse(str.isalnum, labels):
        runs = [] if _DECIMAL_POINT.fullmatch(label) else _SEPARATOR.findall(label.strip(_BRACKETS))
        for separator in dict.fromkeys(candidate for run in runs for candidate in _separators_in(run)):
            parts = [stripped for part in label.split(separator) if (stripped := part.strip(_BRACKETS))]
            if len(parts) > 1:
                splits[separator][label] = parts
    known, found = {label.strip(_BRACKETS) for label in labels}, []
    for separator, parts_of in splits.items():
        are_sets = _are_combinations(list(parts_of.values()))
        if joined := [label for label, parts in parts_of.items() if are_sets or known.issuperset(parts)]:
            found.append((separator, joined))
    return sorted(found, key=lambda entry: -len(entry[1]))


def _separators_in(run: str) -> list[str]:
    """A label may end in punctuation itself, as C++ does, so each character of a run may be the separator."""
    if any(map(str.isalpha, run)):
        return [run]
    core = run.strip(_BRACKETS)
    return [core, *core, *" " * (" " in run)] if core else [" " if " " in run else run]


def _are_combinations(splits: list[list[str]]) -> bool:
    """Whether few parts recur in any position, as the members of sets do, even if none ever stands alone."""
    leading, following = {parts[0] for parts in splits}, {part for parts in splits for part in parts[1:]}
    n_parts = len(leading | following)
    return n_parts <= len(splits) and 3 * len(leading & following) >= n_parts
