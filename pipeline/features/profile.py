"""One pass over the logs gives the encoder, row counts and bounded samples."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config.job import Features
from pipeline.data.columns import Columns
from pipeline.data.convert.keys import are_integers
from pipeline.data.inputs import Roles
from pipeline.data.splits import (
    Slice,
    Splits,
    class_rates,
    expected_rows,
    require_hash_share,
    spread,
    visits,
)
from pipeline.errors import UserError
from pipeline.features.encoder import Encoder
from pipeline.features.kinds import features_of, grouped
from pipeline.features.new_ids import dropout_rates, new_id_shares, new_to_model
from pipeline.features.spec import FeatureSpec
from pipeline.features.statistics import fit_statistics
from pipeline.features.summary import Summariser, Summary, count_labels, text_columns
from pipeline.features.vocabulary import Vocabularies, Vocabulary, fit_vocabulary, renew_vocabulary
from pipeline.runtime.passes import bundled, map_tasks
from pipeline.storage import Location
from pipeline.storage.checksums import CheckedFile, checksums_of
from pipeline.storage.documents import parsing, read_document, with_checksum
from pipeline.storage.tensorfile import TensorFile

VALID_ROWS = 131_072  # watched during training; the reported metrics use every row
GLANCED_CHUNKS = 32
KNOT_ROWS = 100_000
PAIR_ROWS = 200_000
SAMPLE_CELLS = 20_000_000  # a wide log gets a shorter sample
_ENCODER, _MANIFEST = "encoder.safetensors", "profile.json"
_SAMPLES = "sample.arrow", "valid.arrow"
COUNTS = "counts.safetensors"
FILES = (_MANIFEST, _ENCODER, *_SAMPLES, COUNTS)


@dataclass(frozen=True)
class Profile:
    encoder: Encoder
    sample: pa.Table  # canonical training rows, each with the number that it `sample_weight`
    valid: pa.Table
    facts: dict[str, Any]  # JSON: `splits`, `features` and `statistics`

    @property
    def integers(self) -> tuple[str, ...]:
        """The columns of ids that hold integers."""
        statistics = self.facts.get("statistics", {})
        return tuple(name for name, column in statistics.items() if column.get("integers"))

    @property
    def dropout(self) -> dict[str, float]:
        """By column, the share of its ids that training hides."""
        rates = {name: one.get("dropout") for name, one in self.facts["features"].items()}
        return {name: rate for name, rate in rates.items() if rate}

    @property
    def mean_weight(self) -> float:
        return self.facts["splits"]["train"]["weight"] / self.rows("train")

    def rows(self, split: str) -> int:
        return self.facts["splits"][split]["rows"]

    def counted(self, splits: Splits, split: str) -> list[tuple[Slice, int]]:
        """The split's slices that hold rows, each with its count."""
        pairs = zip(splits[split], self.facts["splits"][split]["slices"], strict=True)
        return [(part, rows) for part, rows in pairs if rows]

    def save(self, folder: Location) -> None:
        """The manifest goes last, and only with it is there a profile."""
        checksums = {_ENCODER: TensorFile(folder / _ENCODER).write(self.encoder.to_tensors())}
        for name, table in zip(_SAMPLES, (self.sample, self.valid), strict=True):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
            (folder / name).write_bytes(content := memoryview(sink.getvalue()).cast("B"))
            checksums[name] = checksums_of([content])
        features = [asdict(feature) for feature in self.encoder.features]
        manifest = {"format": 1, "features": features, **checksums}
        (folder / _MANIFEST).write_json(with_checksum(manifest))

    @classmethod
    def load(cls, folder: Location, facts: dict[str, Any]) -> Profile:
        """Raises `DamagedFile` if a file is damaged or missing."""
        manifest = read_document(folder / _MANIFEST, 1)
        with parsing(folder / _MANIFEST):
            tensors = TensorFile(folder / _ENCODER, manifest[_ENCODER]).load()
            files = [CheckedFile(folder / name, manifest[name]) for name in _SAMPLES]
        sample, valid = (pa.ipc.open_stream(file.read_checked()).read_all() for file in files)
        features = tuple(FeatureSpec(**one) for one in manifest["features"])
        return cls(Encoder.from_tensors(features, tensors), sample, valid, facts)


def build_profile(
    splits: Splits,
    roles: Roles,
    settings: Features,
    sample_rows: int,
    earlier: Encoder | None = None,
    generation: int = 0,
) -> Profile:
    """With an `earlier` encoder, its ids keep their slots and its numbers their scaling."""
    inputs, reader = roles.inputs, roles.reader
    earlier = earlier and earlier.without_counts()
    specs = earlier.features if earlier else features_of(inputs)
    groups = grouped(specs)
    size = min(sample_rows if roles.metadata.all else PAIR_ROWS, SAMPLE_CELLS // len(inputs.all))
    summarise = Summariser(
        replace(reader, columns=reader.columns | roles.metadata),
        groups,
        capacity=max(2 * settings.max_ids, 1 << 16),
        sample_rows=size,
        train_rates=_first_rates(splits["train"], roles.data.label, size),
        valid_rate=VALID_ROWS / expected_rows(splits["valid"]),
    )
    summary = Summary(summarise.capacity, size, summarise.train_rates)
    for part in map_tasks(summarise, bundled(visits(splits))):
        summary.merge(part)
    counts = {split: _count(summary, splits, split, roles) for split in splits}
    sample, uniform = _samples(summary, counts["train"]["rows"], size)

    vocabularies = Vocabularies.build(_vocabularies(summary, specs, settings, earlier, generation))
    state = {key: value for one in groups if not earlier for key, value in one.fit(uniform).items()}
    encoder = Encoder(specs, vocabularies, earlier.state if earlier else state)
    features: dict[str, Any] = {one.name: {"null_rows": summary.nulls[one.name]} for one in specs}
    valid = pa.concat_tables(summary.valid).combine_chunks()
    read = reader.columns
    integers = _integers(summary, read, encoder)
    if text_columns(valid, read) & (set(integers) - set(read.integers)):
        valid = _valid_again(summarise, splits["valid"], integers)
    new = [new_to_model(uniform, earlier)] if earlier else new_id_shares(uniform, valid, inputs)
    dropout = dropout_rates(*new)
    for one in specs:
        if known := vocabularies.by_table.get(one.table or ""):
            features[one.name] |= {"ids": len(known.keys), "hashed_slots": known.hashed}
            features[one.name]["dropout"] = dropout.get(one.column, 0.0)
    statistics = fit_statistics(encoder, summary.nulls, counts["train"]["rows"], uniform, valid)
    for name, column in statistics.items():
        column["integers"] = name.casefold() in map(str.casefold, integers)
    facts = {"splits": counts, "features": features, "statistics": statistics}
    return Profile(encoder, sample, valid, facts)


def _vocabularies(
    summary: Summary,
    features: Sequence[FeatureSpec],
    settings: Features,
    earlier: Encoder | None,
    generation: int,
) -> dict[str, Vocabulary]:
    vocabularies, limits = {}, (settings.min_count, settings.max_ids)
    for table in dict.fromkeys(feature.table for feature in features if feature.table):
        seen = summary.ids.pop(table).totals()
        vocabularies[table] = (
            renew_vocabulary(earlier.vocabularies.by_table[table], *seen, *limits, generation)
            if earlier
            else fit_vocabulary(table, *seen, *limits)
        )
    return vocabularies


def _integers(summary: Summary, read: Columns, encoder: Encoder) -> tuple[str, ...]:
    """The ids that were read as integers, and those that hold nothing else, nor did before."""
    known = encoder.vocabularies.by_table
    with_tables = (one for one in encoder.features if one.table)
    texts = {one.column for one in with_tables if not are_integers(known[str(one.table)].keys)}
    texts |= summary.texts
    return tuple(
        name for name in read.ids + read.lists if name in read.integers or name not in texts
    )


def _valid_again(
    summarise: Summariser, valid: Sequence[Slice], integers: tuple[str, ...]
) -> pa.Table:
    """The validation sample as the model will read it: "7.0" there may be training's 7."""
    reader = summarise.reader
    reader = replace(reader, columns=replace(reader.columns, integers=integers))
    parts = map_tasks(replace(summarise, reader=reader), bundled(visits({"valid": valid})))
    return pa.concat_tables(table for part in parts for table in part.valid).combine_chunks()


def _first_rates(train: Sequence[Slice], label: str, size: int) -> np.ndarray:
    """From the labels of a few chunks. A poor guess costs time or sample size, and adds no bias."""
    rate = 1.25 * size / expected_rows(train)
    if rate >= 1:
        return np.ones(2)
    chunks = [part.chunk for part in spread(train, GLANCED_CHUNKS)]
    counts = np.ones(2) + sum(map_tasks(partial(count_labels, label=label), bundled(chunks)))
    return np.minimum(1, rate * counts.sum() / counts)


def _count(summary: Summary, splits: Splits, split: str, roles: Roles) -> dict[str, Any]:
    by_slice = [summary.rows[split, index] for index in range(len(splits[split]))]
    rows, clicks, weight = sum(by_slice), summary.clicks[split], float(summary.weight[split])
    place = roles.data.train[0]
    require_hash_share(split, splits[split], by_slice, place)
    if not rows:
        raise UserError(
            f"{place}: the {split} split is empty. Add rows, change data.valid_share and "
            "data.test_share, or give data.valid and data.test."
        )
    if split == "train" and clicks in (0, rows):
        raise UserError(
            f'{place}: column "{roles.data.label}" is {int(clicks > 0)} in all {rows:,} training '
            "rows; the label needs both classes. Check data.label, or add rows."
        )
    if not weight:
        raise UserError(
            f'{place}: column "{roles.data.weight}" is 0 in every {split} row; some rows need '
            "weight. Check data.weight."
        )
    return {"rows": rows, "clicks": clicks, "weight": weight, "slices": by_slice}


def _samples(summary: Summary, rows: int, size: int) -> tuple[pa.Table, pa.Table]:
    """A sample of which the rarer class fills up to half, and a smaller one that is uniform."""
    drawn = pa.concat_tables(summary.train)
    labels, draws = drawn["label"].to_numpy(), drawn["draw"].to_numpy()
    totals = np.array([rows - summary.clicks["train"], summary.clicks["train"]])
    rates = np.minimum(summary.rates, class_rates(totals, size))
    kept = draws < rates[labels]
    sample = drawn.filter(kept).drop_columns("draw")
    sample = sample.append_column("sample_weight", [1 / rates[labels[kept]]]).combine_chunks()
    return sample, drawn.filter(draws < min(*summary.rates, KNOT_ROWS / rows))
