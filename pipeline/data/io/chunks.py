"""Cuts a log into chunks: the rows that one task reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from pipeline.data.io.listing import LogFile

CHUNK_ROWS = 131_072
# Parquet cannot seek inside a row group, so each range of one decodes all the rows before it.
WHOLE_GROUP_ROWS = 1_150_000
CHUNK_FILES = 512


@dataclass(frozen=True)
class Span:
    """`rows` rows of consecutive row groups of one file, after the first `skip`."""

    file: LogFile
    groups: range
    rows: int
    skip: int = 0
    whole: bool = True
    """Whether these are all the rows of the groups."""


@dataclass(frozen=True)
class Chunk:
    spans: tuple[Span, ...]
    start: int
    """The ordinal of its first row in the log."""

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


def cut(files: Iterable[tuple[LogFile, Sequence[int]]]) -> Iterator[Chunk]:
    """Chunks that cover each row once, in order, given the rows in each file's row groups."""
    spans: list[Span] = []
    start = rows = 0
    for span in (span for file, groups in files for span in _spans(file, groups)):
        # A span joins the chunk if that brings it nearer to the size wanted.
        if spans and (rows + span.rows / 2 > CHUNK_ROWS or len(spans) == CHUNK_FILES):
            yield Chunk(tuple(spans), start)
            spans, start, rows = [], start + rows, 0
        if spans and spans[-1].file is span.file and spans[-1].whole and span.whole:
            last = spans[-1]
            groups = range(last.groups.start, span.groups.stop)
            spans[-1] = replace(last, groups=groups, rows=last.rows + span.rows)
        else:
            spans.append(span)
        rows += span.rows
    if spans:
        yield Chunk(tuple(spans), start)


def _spans(file: LogFile, groups: Sequence[int]) -> Iterator[Span]:
    for index, rows in enumerate(groups):
        if rows:
            parts = -(-rows // WHOLE_GROUP_ROWS)
            for first, end in pairwise(rows * part // parts for part in range(parts + 1)):
                yield Span(file, range(index, index + 1), end - first, first, whole=parts == 1)
