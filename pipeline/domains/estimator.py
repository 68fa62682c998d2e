"""Domain discovery for tables in memory, in scikit-learn's style."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pipeline.config.job import Domains
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.data.convert.containers import as_table
from pipeline.data.splits import class_rates
from pipeline.domains.discover import discover, sum_over_table
from pipeline.errors import UserError, did_you_mean


class DomainPartitioner(BaseEstimator):
    """Finds the groups of rows, defined by metadata, in which features act differently on a label.

    Args:
        metadata: The columns that domains may be made of.
        features: The columns whose effects are compared. By default, all the others.
        numeric: The columns to read as numbers. By default, those of a floating-point or decimal
            type. The rest are ids, or lists of ids.
        text: The features that are free text.
        metric: `auto` cross-validates both metrics, the best single column and no domains.
        count: The number of domains. `auto` cross-validates it, and may answer one.
        sample_rows: The most rows to find the domains on. All rows place a column's rare values.
        random_state: The seed.

    Attributes:
        n_domains_: How many domains were found.
        rules_: A readable rule for each domain.
        importance_: Each metadata column's share in defining the domains.
        discovery_: The partition, with all that explains it.

    Example:
        >>> from pipeline.data.synthetic import DESIGNS, generate
        >>> log = generate(DESIGNS["thresholds"], 100_000)
        >>> rows = log.select(["ad_category", "user_segment", "site", "price"])
        >>> DomainPartitioner(metadata=["site", "price"]).fit(rows, log["click"]).n_domains_
        3
    """

    def __init__(
        self,
        metadata: Sequence[str],
        features: Sequence[str] | None = None,
        *,
        numeric: Sequence[str] | None = None,
        text: Sequence[str] = (),
        metric: Literal["auto", "mmc", "transfer"] = "auto",
        count: Literal["auto"] | int = "auto",
        sample_rows: int = Domains().sample_rows,
        random_state: int = 0,
    ) -> None:
        self.metadata = metadata
        self.features = features
        self.numeric = numeric
        self.text = text
        self.metric = metric
        self.count = count
        self.sample_rows = sample_rows
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """X is a data frame or an Arrow table, in time order if it has one. y holds 0 or 1."""
        table, settings = as_table(X), self._settings()
        labels = canonical(as_table({"y": y}), Columns(label="y"), "y")["label"].to_numpy()
        if len(labels) != len(table):
            raise UserError(
                f"X has {len(table):,} rows and y has {len(labels):,}; they must match."
            )
        names = table.column_names if self.features is None else [*self.features, *self.text]
        every = list(dict.fromkeys([*names, *settings.metadata]))
        features, metadata = self._kinds(table, every), self._kinds(table, settings.metadata)
        if metadata.bags:
            raise UserError(f'"{metadata.bags[0]}" is a list or text and cannot define domains.')
        rates = class_rates(np.bincount(labels, minlength=2), settings.sample_rows)[labels]
        kept = np.random.default_rng(self.random_state).random(len(labels)) < rates
        sample = canonical(table.filter(kept), replace(features, names=metadata.ids), "X")
        sample = sample.append_column("label", [labels[kept]])
        sample = sample.append_column("sample_weight", [1 / rates[kept]])

        def over_log(work: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
            rows = canonical(table, features, "X").append_column("label", [labels])
            return sum_over_table(rows, work)

        self.discovery_ = discover(
            sample, features, metadata, settings, self.random_state, over_log=over_log
        )
        self.n_domains_ = self.discovery_.partition.count
        self.rules_ = [domain["rule"] for domain in self.discovery_.domains]
        self.importance_ = self.discovery_.importance
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's domain. X needs only the metadata that the domains use."""
        check_is_fitted(self)
        table, partition = as_table(X), self.discovery_.partition
        if not partition.axes:
            return np.zeros(len(table), np.int32)
        return partition.assign(canonical(table, partition.columns, "X"))

    def fit_predict(self, X: Any, y: Any) -> np.ndarray:
        return self.fit(X, y).predict(X)

    def _settings(self) -> Domains:
        shared = ("metadata", "metric", "count", "sample_rows")
        try:
            return Domains.model_validate({name: getattr(self, name) for name in shared})
        except ValidationError as error:
            first = error.errors()[0]
            place = first["loc"][0] if first["loc"] else "metadata"
            raise UserError(f"DomainPartitioner: {place}: {first['msg']}") from None

    def _kinds(self, table: pa.Table, names: Sequence[str]) -> Columns:
        kinds: dict[str, Any] = {"ids": (), "lists": (), "texts": (), "numbers": ()}
        for name in names:
            if name not in table.column_names:
                raise UserError(
                    f'X has no column "{name}".{did_you_mean(name, table.column_names)}'
                )
            kinds[self._kind(name, table.schema.field(name).type)] += (name,)
        return Columns(**kinds)

    def _kind(self, name: str, stored: pa.DataType) -> str:
        if name in self.text:
            return "texts"
        if pa.types.is_nested(stored):
            return "lists"
        fractional = pa.types.is_floating(stored) or pa.types.is_decimal(stored)
        return (
            "numbers" if (fractional if self.numeric is None else name in self.numeric) else "ids"
        )
