"""The commands. Each imports its module when called, so help and job errors come at once."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from pipeline import __version__
from pipeline.cli import tables
from pipeline.cli.terminal import perform
from pipeline.errors import UserError, without_password
from pipeline.towers.catalog import DOMAIN_TOWERS

if TYPE_CHECKING:
    from pipeline.config.job import Job


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Names the setting that an unknown option, such as --workers, was meant for."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            option, where = getattr(error, "option_name", ""), getattr(error, "ctx", ctx)
            if option and any(one.name == "overrides" for one in where.command.params):
                word = option.lstrip("-").replace("-", "_")
                from pipeline.config.loader import keys_named

                if keys := keys_named(word):
                    cure = " or ".join(f"{key}=VALUE" for key in keys)
                    where.fail(f"No such option: {option}. To change the setting, write {cure}")
            raise


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JobFile = Annotated[str, typer.Argument(metavar="JOB", help="The job file, local or a URL.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE", help="Settings in place of the job's, such as train.workers=2."
    ),
]
Logs = Annotated[list[str], typer.Argument(metavar="DATA", help="Parquet files, folders or globs.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start over, and reuse no earlier work.")]
DomainColumn = Annotated[str, typer.Option(metavar="NAME", help="What to call the domain column.")]


def _load(file: str, overrides: list[str] | None) -> Job:
    from pipeline.config.loader import load_job

    return load_job(file, overrides or [])


def _is_refused(result: dict[str, Any]) -> bool:
    return result["outcome"] == "reject"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mdctr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One click-through model for many domains, with the domains found for you.

    Commands start a private Ray on this machine, or join the cluster at RAY_ADDRESS.
    Exit status 2 means that the job file or the data is at fault.
    """


@app.command()
def demo(
    overrides: Overrides = None,
    rows: Annotated[int, typer.Option(min=1_000, metavar="N", help="Rows in the log.")] = 400_000,
    fresh: Fresh = False,
    json: Json = False,
) -> None:
    """Run the whole job on a synthetic log with planted domains."""

    def action() -> Any:
        from pipeline.commands.demo import run_demo

        return run_demo(rows, overrides or [], fresh)

    perform(action, tables.of_publication, json, _is_refused)


@app.command()
def init(
    data: Logs,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The 0/1 column to predict.")],
    name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model's name.", show_default="the folder's"),
    ] = None,
) -> None:
    """Print a commented job file, inferred from the logs."""

    def action() -> Any:
        from pipeline.commands.init.draft import draft_job

        return draft_job(data, label, name)

    perform(action, str.rstrip)


@app.command()
def check(job: JobFile, overrides: Overrides = None, json: Json = False) -> None:
    """Check the job, files, output and cluster, without training."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.check import check_job

        return check_job(settings)

    perform(action, tables.of_check, json)


@app.command()
def run(
    job: JobFile,
    overrides: Overrides = None,
    fresh: Fresh = False,
    publish: Annotated[
        bool | None,
        typer.Option(
            "--publish/--no-publish",
            help="Whether to make the model live.",
            show_default="yes, unless retrain publishes under this name",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Go from logs to an evaluated, published model. The same command again resumes.

    Exits with 3 if the model ranks no better than chance.
    """

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.run import run_command

        return run_command(settings, fresh, publish)

    perform(action, tables.of_publication, json, _is_refused)


@app.command()
def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="OUTPUT/NAME, or a run's model folder.")
    ],
    data: Logs,
    output: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")],
    score_column: Annotated[
        str, typer.Option(metavar="NAME", help="What to call the scores.")
    ] = "score",
    domain_column: DomainColumn = "domain",
    json: Json = False,
) -> None:
    """Write the logs again as parquet, with a score and a domain."""

    def action() -> Any:
        from pipeline.commands.predict import predict_logs

        return predict_logs(model, data, output, score_column, domain_column)

    perform(action, "\nWrote {0[rows]:,} scored rows to {0[output]}".format, json)


@app.command()
def partition(
    job: JobFile,
    overrides: Overrides = None,
    output: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write the logs here, with their domains.")
    ] = None,
    domain_column: DomainColumn = "domain",
    json: Json = False,
) -> None:
    """Discover the domains and explain them, without training."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.partition import partition_job

        return partition_job(settings, output, domain_column)

    perform(action, tables.of_partition, json)


@app.command()
def compare(
    job: JobFile,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Seeds for each model.")] = 3,
    partition: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="May be repeated. transfer and mmc are the two learned metrics, auto is what run "
            "would choose, 1-best the best single column, column that of --column, and random a "
            "control.",
            show_default="all but auto",
        ),
    ] = None,
    tower: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"{' or '.join(DOMAIN_TOWERS)}; may be repeated.",
            show_default="all",
        ),
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A column whose values are one of the partitions."),
    ] = None,
    fresh: Fresh = False,
    json: Json = False,
) -> None:
    """Say whether domains help, by training with and without them."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.compare import compare

        return compare(settings, seeds, partition or [], tower or [], column, fresh)

    perform(action, tables.of_comparison, json)


@app.command()
def study(job: JobFile, overrides: Overrides = None, json: Json = False) -> None:
    """Repeat the partitioning paper's study on a small table."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.study import study

        return study(settings)

    perform(action, tables.of_study, json)


@app.command()
def retrain(
    job: JobFile,
    overrides: Overrides = None,
    date: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="YYYY-MM-DD",
            help="The window's last day.",
            show_default="yesterday in UTC, less retrain.lag_days",
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start cold.")] = False,
    accept_day: Annotated[
        bool, typer.Option("--accept-day", help="Use the last day even if it looks broken.")
    ] = False,
    json: Json = False,
) -> None:
    """One night's run: warm start, gate and publish. Exits with 3 if it does not."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.retrain import retrain

        return retrain(settings, date.date() if date else None, fresh, accept_day)

    perform(action, tables.of_night, json, lambda r: r["outcome"] not in ("publish", "skip"))


@app.command()
def runs(
    job: JobFile,
    overrides: Overrides = None,
    max_age_hours: Annotated[
        float | None,
        typer.Option(min=0, metavar="H", help="Exit with status 3 if the live model is older."),
    ] = None,
    json: Json = False,
) -> None:
    """List the runs, their verdicts and the live model's age."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.history import list_runs

        return list_runs(settings, max_age_hours)

    perform(action, tables.of_history, json, lambda result: result["too_old"] or result["damaged"])


@app.command()
def rollback(job: JobFile, overrides: Overrides = None, json: Json = False) -> None:
    """Make the model before the live one live again."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.history import rollback

        return rollback(settings)

    perform(action, tables.of_history, json)


@app.command()
def publish(
    job: JobFile,
    run: Annotated[str, typer.Option(metavar="RUN_ID", help="As `mdctr runs` lists it.")],
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Make a finished run live, even one that the gate rejected."""

    def action() -> Any:
        settings = _load(job, overrides)
        from pipeline.commands.history import publish

        return publish(settings, run)

    perform(action, tables.of_history, json)


def main() -> None:
    try:
        for argument in sys.argv[1:]:  # any of them may be quoted in a message
            without_password(argument)
    except UserError as error:
        print(f"mdctr: {error}.", file=sys.stderr)
        sys.exit(error.exit_status)
    app(prog_name="mdctr")
