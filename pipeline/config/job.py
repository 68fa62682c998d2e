"""The job: every setting, with its default and its meaning. The reference page is made from it."""

from collections import Counter
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from pipeline.errors import without_password
from pipeline.towers.catalog import DEFAULT_TOWER, TOWERS, TowerSettings

MAX_FEATURES = 2_000
MAX_METADATA_COLUMNS = 64
MAX_DOMAINS = 256
MAX_DAYS = 36_500
MAX_COUNT = 10**12
LARGE_LOG_ROWS = 10_000_000
MAX_RATE = 1e30  # the optimizers hold rates, and small multiples of them, in float32


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _as_text(place: Any) -> Any:
    """A path object becomes text. What can be no path is left for the type check to refuse."""
    return place if isinstance(place, dict | list | tuple | set | bytes | None) else str(place)


def _require_possible_path(place: str) -> str:
    if "\0" in place:
        raise ValueError("a path cannot hold a null character; remove it")
    path = place.encode()
    if b"://" not in path and (len(path) > 2048 or max(map(len, path.split(b"/"))) > 255):
        raise ValueError("a path may have 2,048 bytes, and each name in it 255; shorten it")
    return place


def _refuse_repeats(names: tuple[str, ...]) -> None:
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ValueError(f'"{name}" is listed {count} times; keep one')


Listed = BeforeValidator(_listed)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], Listed]
PossiblePath = AfterValidator(_require_possible_path)
Place = Annotated[Name, BeforeValidator(_as_text), AfterValidator(without_password), PossiblePath]
Places = Annotated[tuple[Place, ...], Listed]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Days = Annotated[int, Field(ge=1, le=MAX_DAYS)]
Rate = Annotated[float, Field(gt=0, le=MAX_RATE)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Workers = Annotated[int, Field(ge=1, le=10_000)]
Auto = Literal["auto"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}

    def unused(self) -> dict[str, str]:
        """Each setting that has no effect, given the others, and why."""
        return {}

    def used(self) -> dict[str, Any]:
        """The settings that have an effect, as JSON."""
        return self.model_dump(mode="json", exclude=set(self.unused()))


class Data(Section):
    """Where the logs are, and which columns have a fixed role."""

    train: Annotated[Places, Field(min_length=1)]
    """Parquet logs: a file, a folder, a glob or a list of them; local or any fsspec URL."""
    valid: Places = ()
    """Rows that choose the best checkpoint. By default they are held out of `train`: the latest
    rows when `time` is set, else by a stable hash of the row's features."""
    test: Places = ()
    """Rows that are only reported on. By default they are held out like `valid`."""
    label: Name
    """The 0/1 column to predict."""
    time: Name | None = None
    """When each row happened: a timestamp, a date, ISO text or an epoch number."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of `time` where it is stored as an epoch number."""
    group: Name | None = None
    """The column that GAUC groups by, usually the user."""
    weight: Name | None = None
    """A column of sample weights, for the loss and the metrics."""
    negative_sampling_rate: float = Field(1.0, ge=1e-9, le=1)
    """The share of non-clicks that the logs kept. Scores and metrics are corrected for it."""
    valid_share: Share = 0.1
    """The share of `train` held out when `valid` is not given."""
    test_share: Share = 0.1
    """The share of `train` held out when `test` is not given."""

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.valid_share + self.test_share >= 1:
            raise ValueError("valid_share and test_share leave no rows to train on; lower them")
        return self

    def unused(self) -> dict[str, str]:
        given = (split for split in ("valid", "test") if getattr(self, split))
        shares = {f"{split}_share": f"data.{split} gives those rows" for split in given}
        return shares if self.time else shares | {"time_unit": "data.time names no column"}


class Features(Section):
    """The model's inputs. A field of a struct is named `user.country`."""

    categorical: Names = ()
    """Integer or string ids: single values, or lists, which are pooled."""
    numeric: Names = ()
    """Numbers, of any scale."""
    text: Names = ()
    """Free text, read as a bag of lower-case words."""
    min_count: Count = 3
    """Ids seen fewer times than this share one slot with unseen ids."""
    max_ids: int = Field(4_000_000, ge=1, le=1_000_000_000)
    """The most ids of one feature that get a slot of their own; the most frequent win."""
    counts: Auto | bool = "auto"
    """Give the network each id's count and click rate, and those of the pairs of columns that
    matter. Those that do not help on the validation rows are left out. From four million rows,
    `auto` counts only if a pair with sparse values stands out."""
    max_pairs: int = Field(16, ge=0, le=128)
    """The most pairs of columns that get counts."""
    max_counts: int = Field(1_000_000, ge=1_000, le=100_000_000)
    """The most ids and pairs of values that are counted, in all; the most frequent win."""

    def unused(self) -> dict[str, str]:
        limits = () if self.counts else ("max_pairs", "max_counts")
        return dict.fromkeys(limits, "features.counts is false")

    @property
    def names(self) -> tuple[str, ...]:
        return self.categorical + self.numeric + self.text

    @model_validator(mode="after")
    def _lists_each_column_once(self) -> Self:
        if not self.names:
            raise ValueError("list at least one column under categorical, numeric or text")
        if len(self.names) > MAX_FEATURES:
            raise ValueError(f"{len(self.names):,} features are over the limit of {MAX_FEATURES:,}")
        _refuse_repeats(self.names)
        return self


class Domains(Section):
    """How rows are split into domains. Leave the section out for one domain."""

    metadata: Annotated[Names, Field(max_length=MAX_METADATA_COLUMNS)] = ()
    """Columns to discover domains from. They are inputs of the model too."""
    column: Name | None = None
    """Use this column's values as the domains, in place of discovery."""
    continuous: Names = ()
    """Metadata to treat as continuous. By default: numeric features, and other columns that
    hold fractions."""
    categorical: Names = ()
    """Metadata to treat as categorical."""
    metric: Literal["auto", "mmc", "transfer"] = "auto"
    """`auto` cross-validates both metrics, the best single column and no domains."""
    count: Auto | Annotated[int, Field(ge=1, le=MAX_DOMAINS)] = "auto"
    """The number of domains. `auto` cross-validates it."""
    loss: Literal["logloss", "error"] = "logloss"
    """The loss in the `mmc` metric's difference test. The paper uses `error`."""
    sample_rows: int = Field(500_000, ge=1_000, le=MAX_COUNT)
    """The most training rows that domains are found on. Clicks fill up to half of them. A
    column's rare values are placed by all rows."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.column and self.metadata:
            raise ValueError("give metadata or column, not both; set the other to null")
        _refuse_repeats(self.metadata)
        _refuse_repeats(self.continuous + self.categorical)
        for name in self.continuous + self.categorical:
            if name not in self.metadata:
                raise ValueError(f'"{name}" is given a kind but is not listed under metadata')
        return self

    def unused(self) -> dict[str, str]:
        search = ("metric", "count", "loss")
        if self.column:
            return dict.fromkeys(search, "domains.column gives the domains")
        if not self.metadata:
            return dict.fromkeys((*search, "sample_rows"), "domains.metadata lists no columns")
        if self.count == 1:
            return dict.fromkeys(("metric", "loss"), "domains.count is 1")
        return {"loss": "domains.metric is transfer"} if self.metric == "transfer" else {}


if TYPE_CHECKING:
    TowerName = str
else:
    TowerName = Literal[*TOWERS]


class _SharedModelSettings(Section):
    tower: TowerName = DEFAULT_TOWER
    """The network above the embeddings. `mlp` ignores domains."""
    embedding_dim: int = Field(16, ge=4, le=1024, multiple_of=4)
    """The width of each feature's embedding."""
    layers: Auto | Annotated[tuple[Width, ...], Field(min_length=1, max_length=64), Listed] = "auto"
    """The widths of the tower's hidden layers. `auto` is 128, 64, and from ten million training
    rows 256, 128, 64."""


_TOWER_FIELDS = {
    key.name: (key.type, Field(key.default, description=f"{spec.title}: {key.metadata['meaning']}"))
    for spec in TOWERS.values()
    for key in fields(spec.settings)
}
if TYPE_CHECKING:
    _WithTowerFields = _SharedModelSettings
else:
    _WithTowerFields = create_model("_Towers", __base__=_SharedModelSettings, **_TOWER_FIELDS)


class ModelSettings(_WithTowerFields):
    """The embeddings and the tower."""

    replicate_rows: int = Field(10_000, ge=0, le=MAX_COUNT)
    """Tables of up to this many rows are copied to every worker. Larger ones are sharded.
    Both learn alike."""

    @model_validator(mode="after")
    def _suits_every_tower(self) -> Self:
        for tower in TOWERS:
            self._settings_of(tower)
        return self

    def _settings_of(self, tower: str) -> TowerSettings:
        kind = TOWERS[tower].settings
        return kind(**{key.name: getattr(self, key.name) for key in fields(kind)})

    def sized(self, rows: int) -> Self:
        """With the layers for a log of so many training rows."""
        layers = (128, 64) if rows < LARGE_LOG_ROWS else (256, 128, 64)
        return self.model_copy(update={"layers": layers}) if self.layers == "auto" else self

    def tower_settings(self) -> dict[str, Any]:
        """The arguments of the chosen tower's constructor: `layers`, and its own settings."""
        return {"layers": self.sized(0).layers, **asdict(self._settings_of(self.tower))}

    def unused(self) -> dict[str, str]:
        own = self._settings_of(self.tower)
        foreign = (key for key in _TOWER_FIELDS if key not in asdict(own))
        return own.unused() | dict.fromkeys(foreign, f"model.tower is {self.tower}")


class Train(Section):
    """The optimisation, and the workers that run it."""

    workers: Auto | Workers | tuple[Workers, Workers] = "auto"
    """Training workers: a number, or an elastic `[least, most]`. `auto` is one for each GPU, or
    else one for each node."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses GPUs when the cluster has any."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The tower's arithmetic in training. `auto` is `bf16` where the hardware has it."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the row order, the starting weights and discovery."""
    epochs: Auto | Annotated[int, Field(ge=1, le=10_000)] = "auto"
    """Passes over the training rows. `auto` gives a large log one, and a small log several,
    stopping when validation stops improving."""
    batch_size: Auto | Annotated[int, Field(ge=2, le=2**22)] = "auto"
    """Rows in a step, over all workers together. `auto` grows with the log."""
    learning_rate: Auto | Rate = "auto"
    """AdamW's rate, for all but the embedding tables. `auto` grows with the batch, to 0.004."""
    sharded_learning_rate: Auto | Rate = "auto"
    """Row-wise Adagrad's rate, for the embedding tables, sharded or replicated. `auto` is 0.1 for a
    log that is large enough for one epoch, and else 0.05."""
    embedding_decay: Auto | Annotated[float, Field(ge=0, le=MAX_RATE)] = "auto"
    """The L2 penalty on the embedding tables. `auto` shrinks as the log grows."""
    checkpoint_seconds: float = Field(300, gt=0, le=MAX_COUNT)
    """Time between checkpoints."""
    checkpoint_steps: Count | None = None
    """Also checkpoint every so many steps."""
    retries: int = Field(10, ge=0, le=10_000)
    """How many lost workers or nodes one command rides out."""

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if isinstance(self.workers, tuple) and self.workers[0] > self.workers[1]:
            raise ValueError("workers is [least, most]; the first cannot be the larger")
        return self


class Retrain(Section):
    """Nightly retraining, over `date=YYYY-MM-DD` folders under `data.train`."""

    window_days: Days = 7
    """How many days, ending at the run's date, a model may train on."""
    lag_days: int = Field(0, ge=0, le=MAX_DAYS)
    """Days to wait for late labels. The default date is yesterday in UTC, less this."""
    period: Literal["day", "month"] = "day"
    """What one `date=` folder holds. With `month`, folders are named for the month's first day,
    and the other settings here count months."""
    cold_every_days: Days | None = None
    """Start from nothing when the last cold start is this many days old."""
    keep: Count = 7
    """How many finished runs to keep, besides the live model and its rollback target."""


class Job(Section):
    """One model: its logs, features, domains and training."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$"), PossiblePath]
    """Names the model's folder under `output`: letters, digits, `_`, `.` and `-`."""
    output: Place = "output"
    """Where runs and the registry are kept: a local folder or any fsspec URL."""
    data: Data
    features: Features
    domains: Domains = Domains()
    model: ModelSettings = ModelSettings()
    train: Train = Train()
    retrain: Retrain = Retrain()

    def notes(self) -> list[str]:
        """A sentence for each setting that was moved from its default to no effect."""
        return [
            f"{name}.{key} has no effect, as {why}."
            for name, section in self
            if isinstance(section, Section)
            for key, why in section.unused().items()
            if getattr(section, key) != type(section).model_fields[key].default
        ]

    @model_validator(mode="after")
    def _keeps_the_label_out_of_the_inputs(self) -> Self:
        roles = {
            "features": self.features.names,
            "domains.metadata": self.domains.metadata,
            "domains.column": (self.domains.column,),
            "data.weight": (self.data.weight,),
            "data.time": (self.data.time,),
            "data.group": (self.data.group,),
        }
        for role, names in roles.items():
            if self.data.label.casefold() in (name.casefold() for name in names if name):
                raise ValueError(
                    f'the label "{self.data.label}" is also listed under {role}, which would give '
                    "the answer away; remove it there"
                )
        defining = {name.casefold() for name in (*self.domains.metadata, self.domains.column or "")}
        for name in self.features.text:
            if name.casefold() in defining:
                raise ValueError(f'"{name}" is free text and cannot define domains; remove it')
        return self
