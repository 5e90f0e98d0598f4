"""The last check on the training labels of texts, from files, frames and Dask alike.

It looks for what an export leaves behind: a wrong column, unsplit lists, missing-value markers, misspellings, headers
and footers. Any of these may be real classes, so it only warns or refuses, and never changes a label. Its thresholds
are heuristics, set so that it is silent on the public data sets of the benchmarks.
"""

import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from operator import countOf, itemgetter
from typing import Any, NamedTuple

import numpy as np

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError, LabelWarning, counted, listed, warn
from fastml.core.label_format import PRINTED_ARRAY
from fastml.core.labels import Labels, label_key
from fastml.core.targets import labels_are_mostly_unique

_MAX_TAGS = 5000  # Multi-label data may have this many labels, however few rows it has.
# Among more labels, some look like markers, misspellings or lists by chance, so these need more evidence.
_MANY_LABELS = 5000
_SENTENCE_WORDS = 6  # The median text of the benchmarks has at least 8 words, even if it is split at commas.
_EDGE_ROWS = 3  # Survey tools write up to three rows of headers.
_LARGE_CLASS, _SMALL_SHARE = 10, 0.05  # The rows of a large class, and the share of the classes that may have fewer.
_RARE = 0.25  # Of the rows of a label's twin.
_UNEVEN = 0.8  # Of the rows of the smallest other class.
_COMMON = 0.1  # Of the labels. Among the tags of a cooking forum, 3% are two others with a hyphen.
_MAX_SPLIT_LENGTH = 1000  # It bounds the time, where the labels are really texts.
_PUNCTUATION = string.punctuation + string.whitespace + "\u200b\ufeff“”‘’«»…、，；｜•·"
_SEPARATOR = re.compile(rf" (?:and|or) |(?:(?! (?:and|or) )[{re.escape(_PUNCTUATION)}])+", re.IGNORECASE)
_IN_WORDS, _IN_PHRASES = re.compile(r"[-_.']"), re.compile(r"[-_.'/&+:>· ]+| (?:and|or) ", re.IGNORECASE)
_BRACKETS = "<>[](){}'\" \t\r\n"
_DECIMAL_POINT, _DECIMAL_COMMA = re.compile(r"[-+]?\d*+\.\d++"), re.compile(r"[-+]?[\d.]*+(,\d++)?")
_PROBABILITY, _NUMBER_LIST = re.compile(r"0(\.\d*)?|1(\.0*)?"), re.compile(r"\[[-\d\s.,]*+\]")
_JSON = re.compile(r"""\{\s*+("[^"]*+"|'[^']*+')\s*+:.*\}|\[\s*+[\[{'"].*\]""", re.DOTALL)
_MARKER = re.compile(
    r"(?i:[(<\[]?(n/?a|n\.a\.|nan|null|nil|undefined|unlabell?ed)[)>\]]?|\((none|blank)\))"
    r"|None|NaT|\\N|#\S+[!?]|#N/?[AVD]|Err:\d+|[-–—?.\s]*"
)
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
        self._counts: dict[str, int] = {}
        spelling: dict[str, str] = {}
        for survey in surveys:
            for label, count in survey.counts.items():  # Only in files are 1 and 1.0 one class.
                name = spelling.setdefault(label_key(label), label) if in_files else str(label)
                self._counts[name] = self._counts.get(name, 0) + count
        self._has_many = len(self._counts) > _MANY_LABELS
        self._min_rows = _LARGE_CLASS if self._has_many else 0  # Of a marker, or of a label that has a twin.
        self._n_rows = sum(survey.n_rows for survey in surveys)
        self._set_sizes = {size for survey in surveys for size in survey.set_sizes}
        self._has_several = bool(self._set_sizes - {None, 0, 1})
        self._edges = {str(label): None for survey in surveys for label in survey.first + survey.last}

    def findings(self) -> Iterator[_Finding]:
        n_labels = len(self._counts)
        # Sets may well have more labels than rows, so each label of each row counts.
        are_too_many = labels_are_mostly_unique(n_labels, max(self._n_rows, sum(self._counts.values())))
        are_too_many &= self._set_sizes == {None} or n_labels > _MAX_TAGS
        yield from self._headers_and_footers()
        if self._task != "classify" and not (are_too_many and all(map(_DECIMAL_COMMA.fullmatch, self._counts))):
            yield from self._json()
            yield from self._joined(only_if_common=are_too_many or self._has_many)
        if are_too_many:
            place = f" in the column {self._column!r}" if self._column else ""
            yield _Finding(
                f"{self._n_rows:,} rows have {n_labels:,} different labels{place}, so it looks like the wrong column. "
                f"Check {'`label`' if self._in_files else 'y'} or, to predict numbers, use `TextRegressor`.",
                is_fatal=True,
            )
        yield from self._texts()
        yield from self._sets()
        yield from self._markers()
        yield from self._twins()

    def _headers_and_footers(self) -> Iterator[_Finding]:
        singles = [label for label, count in self._counts.items() if count == 1 and label in self._edges]
        others = [count for label, count in self._counts.items() if label not in singles] if singles else []
        if others and np.quantile(others, _SMALL_SHARE, method="higher") >= _LARGE_CLASS:
            yield _Finding(
                f"Only one row, at the top or the bottom, has the label {listed(singles, ' or ')}, "
                f"so it may be a header or a footer. If it is, {self._how_to_drop(singles)}."
            )

    def _json(self) -> Iterator[_Finding]:
        # Beside plain labels, a printed list of numbers is a label too. Beside sets, the batches have disagreed.
        patterns = [_JSON] + [_NUMBER_LIST] * (self._task is None and self._set_sizes != {None})
        if label := next((label for pattern in patterns for label in filter(pattern.fullmatch, self._counts)), None):
            yield _Finding(
                f"The label {label!r:.80} is JSON, which cannot be read as labels here. Write plain labels, "
                'or keep it as a class with `task="classify"`.',
                is_fatal=True,
            )

    def _joined(self, *, only_if_common: bool) -> Iterator[_Finding]:
        """The less natural a separator is in a name, the fewer labels it takes."""
        findings = []
        for separator, labels, are_known in _joined_labels(list(self._counts)):
            is_common = len(labels) >= max(2, _COMMON * min(len(self._counts), _MANY_LABELS))
            in_words = _IN_WORDS.fullmatch(separator)
            in_phrases = _IN_PHRASES.fullmatch(separator) and labels[0][0] not in _BRACKETS
            if not is_common and (only_if_common or in_words or (in_phrases and self._has_several)):
                continue
            is_sure = not in_phrases or (is_common and are_known and not in_words) or self._task == "multilabel"
            problem = f"The label {labels[0]!r:.80} looks like a list of other labels. {self._how_to_split(separator)}"
            findings.append(_Finding(problem, is_sure and (None in self._set_sizes or not self._has_several)))
        if findings:
            yield max(findings, key=lambda finding: finding.is_fatal)

    def _texts(self) -> Iterator[_Finding]:
        """Duplicates, such as retweets, can hide a column of texts from the count of different labels."""
        if self._has_many and 2 * countOf(self._counts.values(), 1) > sum(self._counts.values()):
            sample = _even_sample(list(self._counts))
            if np.median([len(label.split()) for label in sample]) >= _SENTENCE_WORDS:
                yield _Finding(
                    f"Most labels are long and occur once, such as {sample[0]!r:.80}, so they may be texts. "
                    f"Check {'`label`' if self._in_files else 'y'}."
                )

    def _sets(self) -> Iterator[_Finding]:
        are_pairs, n_labels = self._set_sizes == {2}, len(self._counts)
        if self._has_several and (are_pairs or n_labels > 2) and all(map(_PROBABILITY.fullmatch, self._counts)):
            yield _Finding("The lists are one-hot rows or probabilities. List the labels themselves.", is_fatal=True)
        elif self._task is None and are_pairs and not any(letter.isalpha() for letter in "".join(self._counts)):
            yield _Finding('Every row has two numbers as its labels. If they are ranges, pass `task="classify"`.')
        elif self._task is None and 0 in self._set_sizes and not self._has_several and n_labels > 1:
            yield _Finding(
                "No row has two labels, and some have none, which this multi-label model learns too. "
                'If those rows are unfinished, leave them out with `task="classify"`.'
            )
        elif self._task == "multilabel" and self._set_sizes == {1} and any(map(_SEPARATOR.search, self._counts)):
            yield _Finding(f"No row has two labels. {self._how_to_split('...', may_keep=False)}")

    def _markers(self) -> Iterator[_Finding]:
        markers = list(filter(_MARKER.fullmatch, self._counts))
        is_marker = set(markers).__contains__
        others = list(islice(filterfalse(_is_code, filterfalse(is_marker, self._counts)), 2))
        # One negative number beside the classes' codes is a marker, unless it is the third sentiment of -1, 0 and 1.
        is_negative = len(others) == 1 and label_key(others[0]).removeprefix("-").isdecimal()
        if is_negative and len(codes := [count for label, count in self._counts.items() if _is_code(label)]) > 1:
            is_rare = self._counts[others[0]] < _UNEVEN * min(codes)
            markers += others * (is_rare or len(codes) > 2 or label_key(others[0]) != "-1")
        if markers := [label for label in markers if self._counts[label] >= self._min_rows]:
            n_rows = counted(sum(map(self._counts.__getitem__, markers)), "row")
            yield _Finding(
                f"The label {listed(markers, ' or ')}, in {n_rows}, is learnt as a class. "
                f"If it marks a missing label, {self._how_to_drop(markers)}."
            )

    def _twins(self) -> Iterator[_Finding]:
        commonest: dict[str, str] = {}
        for label, count in sorted(self._counts.items(), key=itemgetter(1), reverse=True):
            folded = _folded(label)
            if count >= self._min_rows:
                commonest.setdefault(folded, label)
            elif not commonest:
                return
            if (twin := commonest.get(folded, label)) == label:
                twin = commonest.get(folded.strip(_PUNCTUATION) or folded, label)
                is_stray = count <= _RARE * self._counts[twin] and not _NOT_STRAY.fullmatch(label)
                twin = twin if is_stray else label
            is_bracketed = twin == label and label[:1] + label[-1:] in ("<>", "[]", "()")
            if is_bracketed and self._counts.get(label[1:-1], -1) >= self._min_rows:
                twin = label[1:-1]  # As after `<a> <b>` is split, however often.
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
        if separator == "," and self._task is None:
            how = f'{how} or with `task="multilabel"`'
        keep = ' To keep each as one class, pass `task="classify"`.' if may_keep and not self._has_several else ""
        return f"Split such labels {how}.{keep}"


def _is_code(label: str) -> bool:
    return label_key(label).isdecimal()


def _folded(label: str) -> str:
    return label_key(" ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix("."))


def _even_sample(labels: list[str]) -> list[str]:
    size = min(len(labels), _MANY_LABELS)
    return [labels[step * len(labels) // size] for step in range(size)]


def _joined_labels(labels: list[str]) -> list[tuple[str, list[str], bool]]:
    """Each separator, the labels that it parts, and whether their parts are labels too. The commonest comes first."""
    splits: dict[str, dict[str, list[str]]] = defaultdict(dict)
    sample = _even_sample(labels)
    candidates = (label for label in filterfalse(str.isalnum, sample) if len(label) <= _MAX_SPLIT_LENGTH)
    for label in filterfalse(_DECIMAL_POINT.fullmatch, candidates):
        runs = _SEPARATOR.findall(label.strip(_BRACKETS))
        for separator in dict.fromkeys(candidate for run in runs for candidate in _separators_in(run)):
            parts = [stripped for part in label.split(separator) if (stripped := part.strip(_BRACKETS))]
            if len(set(parts)) > 1:
                splits[separator][label] = parts
    known, found = {label.strip(_BRACKETS) for label in labels} if splits else set(), []
    for separator, parts_of in splits.items():
        joined = [label for label, parts in parts_of.items() if known.issuperset(parts)]
        are_arrays = separator == "," and all(map(PRINTED_ARRAY.fullmatch, sample))
        if are_arrays or _are_combinations(list(parts_of.values())):
            found.append((separator, list(dict.fromkeys([*joined, *parts_of])), bool(joined)))
        elif joined:
            found.append((separator, joined, True))
    return sorted(found, key=lambda entry: -len(entry[1]))


def _separators_in(run: str) -> list[str]:
    """A label may end in punctuation itself, as C++ does, so each character of a run may be the separator."""
    if run == " - " or any(map(str.isalpha, run)):
        return [run]
    core = run.strip(_BRACKETS) or ">" * (run == " > ")
    return [core, *core, *" " * (" " in run)] if core else [" " if " " in run else run]


def _are_combinations(splits: list[list[str]]) -> bool:
    """Whether few parts recur in any position, as the members of sets do, even if none ever stands alone."""
    leading, following = {parts[0] for parts in splits}, {part for parts in splits for part in parts[1:]}
    n_parts = len(leading | following)
    return 2 < n_parts <= len(splits) and 3 * len(leading & following) >= n_parts
