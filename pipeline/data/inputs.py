"""What a job reads: its logs and the role of each column, checked from the footers alone."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.config.job import Data, Job
from pipeline.data.columns import Columns, number_of
from pipeline.data.io.listing import LogFile, list_files, would_list
from pipeline.data.io.reading import read
from pipeline.data.io.scan import Log, scan
from pipeline.data.splits import Reader
from pipeline.errors import UserError
from pipeline.progress import counted
from pipeline.storage import Location


@dataclass(frozen=True)
class Roles:
    """The job's columns, with what the logs say of their types."""

    features: Columns
    metadata: Columns
    data: Data
    integers: tuple[str, ...] = ()  # the ids in which "7.0" is 7

    @cached_property
    def inputs(self) -> Columns:
        """What the model is fed: the features, and metadata that is no feature."""
        taken = {name.casefold() for name in self.features.all}
        return self.features | Columns(
            ids=tuple(name for name in self.metadata.ids if name.casefold() not in taken),
            numbers=tuple(name for name in self.metadata.numbers if name.casefold() not in taken),
        )

    @cached_property
    def reader(self) -> Reader:
        data = self.data
        hashed = self.inputs | Columns(ids=(data.group,) if data.group else ())
        outcome = Columns(
            label=data.label, weight=data.weight, time=data.time, time_unit=data.time_unit
        )
        read = hashed | replace(self.metadata, names=()) | outcome
        return Reader(replace(read, integers=self.integers), hashed)


@dataclass(frozen=True)
class Inputs:
    logs: dict[str, Log]  # "train", and "valid" and "test" where the job gives them
    roles: Roles

    def with_integers(self, names: Iterable[str]) -> Inputs:
        """Those of the named ids that the job reads are known to hold integers too."""
        known, read = {it.casefold() for it in (*self.roles.integers, *names)}, self.roles.reader
        integers = (it for it in read.columns.ids + read.columns.lists if it.casefold() in known)
        return replace(self, roles=replace(self.roles, integers=tuple(integers)))

    @property
    def files(self) -> dict[str, Iterable[LogFile]]:
        return {split: log.files for split, log in self.logs.items()}

    @property
    def places(self) -> list[Location]:
        """A file of each log."""
        return [log.files[0].location for log in self.logs.values()]

    @property
    def summary(self) -> str:
        files = sum(len(log.files) for log in self.logs.values())
        return f"{sum(log.rows for log in self.logs.values()):,} rows in {counted(files, 'file')}"

    @property
    def lacking(self) -> dict[str, int]:
        """For each column that some files lack, the rows in those files."""
        columns = self.roles.reader.columns
        return dict(sum((Counter(log.lacking(columns)) for log in self.logs.values()), Counter()))

    @property
    def shares(self) -> dict[str, float]:
        """The splits that are cut from the training log, earliest first."""
        data = self.roles.data
        held = {"valid": data.valid_share, "test": data.test_share}
        held = {name: share for name, share in held.items() if name not in self.logs}
        return {"train": 1 - sum(held.values()), **held}


def open_inputs(job: Job) -> Inputs:
    places = {"train": job.data.train, "valid": job.data.valid, "test": job.data.test}
    for split, where in places.items():
        _require_apart(job, split, where)
    files = {split: list_files(where) for split, where in places.items() if where}
    _require_disjoint(files)
    return inputs_of(job, {split: scan(found) for split, found in files.items()})


def _require_disjoint(files: dict[str, list[LogFile]]) -> None:
    owners: dict[object, tuple[str, LogFile]] = {}
    for split, found in files.items():
        for file in found:
            owner, same = owners.setdefault(_identity(file), (split, file))
            if owner != split:
                alias = f" (as {same})" * (same.location != file.location)
                rows = "it trained on" if owner == "train" else "that chose its checkpoint"
                raise UserError(
                    f"{file}: this file is in both data.{owner}{alias} and data.{split}, so the "
                    f"model would be judged on rows {rows}. Narrow data.{owner}, or leave "
                    f"data.{split} out."
                )


def _identity(file: LogFile) -> object:
    """The same for all names of a file: symbolic and hard links, or s3:// and s3a://."""
    if file.location.is_local:
        status = os.stat(file.location.url)
        return status.st_dev, status.st_ino, file.size, file.version
    return type(file.location.fs), file.location.path, file.size, file.version


def _resolved(place: Location) -> Location:
    return Location(os.path.realpath(place.url)) if place.is_local else place


def _require_apart(job: Job, split: str, places: Iterable[str]) -> None:
    root = Location.of(job.output) / job.name
    entry = root / "registry" / "00000001.json"
    for place in places:
        real = _resolved(Location.of(place)).url
        if would_list(place, entry) or would_list(real, _resolved(entry)):
            raise UserError(
                f"{root}: the model's files would go into data.{split}, and be taken for "
                "logs from then on. Choose another output or name."
            )


def inputs_of(job: Job, logs: dict[str, Log]) -> Inputs:
    for split, log in logs.items():
        if not log.rows:
            raise UserError(f"data.{split}: {log.files[0].location} and the rest hold no rows.")
    roles = _roles(job, logs["train"])
    for log in logs.values():
        log.require(roles.reader.columns)
    ids = roles.reader.columns.ids + roles.reader.columns.lists
    numeric = (name for name in ids if any(log.is_numeric(name) for log in logs.values()))
    return Inputs(logs, roles).with_integers(numeric)


def _roles(job: Job, log: Log) -> Roles:
    """Columns are put in the order of their names, so that the job's order changes nothing."""
    listed, domains = job.features, job.domains
    lists = tuple(name for name in _sorted(listed.categorical) if log.is_list(name))
    ids = tuple(name for name in _sorted(listed.categorical) if name not in lists)
    features = Columns(
        ids=ids, lists=lists, texts=_sorted(listed.text), numbers=_sorted(listed.numeric)
    )

    def is_continuous(name: str) -> bool:
        if name in domains.continuous + domains.categorical:
            return name in domains.continuous
        if name.casefold() in map(str.casefold, listed.names):
            return name.casefold() in map(str.casefold, listed.numeric)
        return log.is_float(name) and _holds_fractions(log, name)

    continuous = tuple(filter(is_continuous, _sorted(domains.metadata)))
    categorical = tuple(name for name in _sorted(domains.metadata) if name not in continuous)
    metadata = Columns(ids=(domains.column,) if domains.column else categorical, numbers=continuous)
    return Roles(features, replace(metadata, names=metadata.ids), job.data)


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=str.casefold))


def _holds_fractions(log: Log, name: str) -> bool:
    """pandas stores whole ids as floats when some are null, so the type alone cannot tell."""
    for index in sorted({0, len(log.chunks) // 2, len(log.chunks) - 1}):
        numbers = read(log.chunks[index], Columns(numbers=(name,)))[number_of(name)].to_numpy()
        if (np.modf(numbers[np.isfinite(numbers)])[0] != 0).any():
            return True
    return False
