"""The commands. Each imports what it needs when called, so help and job errors come at once."""

from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from pipeline import __version__, summary
from pipeline.terminal import perform

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JobFile = Annotated[str, typer.Argument(metavar="JOB", help="The job file, local or a URL.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.workers=2."),
]
Logs = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Parquet files, folders or globs.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start over, and reuse no earlier work.")]
DomainColumn = Annotated[str, typer.Option(help="What to call the column of domains.")]


def _call(function: str, *arguments: Any) -> Callable[[], Any]:
    module, _, name = function.rpartition(".")
    return lambda: getattr(import_module(f"pipeline.{module}"), name)(*arguments)


def _with_job(
    function: str, file: str, overrides: list[str] | None, *arguments: Any
) -> Callable[[], Any]:
    load = _call("jobfile.load_job", file, overrides or [])
    return lambda: _call(function, load(), *arguments)()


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
    rows: Annotated[int, typer.Option(min=1_000, help="Rows in the synthetic log.")] = 400_000,
    fresh: Fresh = False,
    json: Json = False,
) -> None:
    """Generate a synthetic click log with planted domains, and run the whole job on it."""
    perform(_call("demo.run_demo", rows, overrides or [], fresh), summary.of_run, json)


@app.command()
def init(
    data: Logs,
    label: Annotated[str, typer.Option(help="The 0/1 column to predict.")],
    name: Annotated[str | None, typer.Option(help="The model's name.")] = None,
) -> None:
    """Print a commented job file, inferred from the logs."""
    perform(_call("infer.infer_job", data, label, name), str.rstrip)


@app.command()
def run(
    job: JobFile, overrides: Overrides = None, fresh: Fresh = False, json: Json = False
) -> None:
    """Go from logs to an evaluated, published model. The same command again resumes."""
    perform(_with_job("run.run_job", job, overrides, fresh), summary.of_run, json)


@app.command()
def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="OUTPUT/NAME, or a run's model folder.")
    ],
    data: Logs,
    output: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")],
    score_column: Annotated[str, typer.Option(help="What to call the column of scores.")] = "score",
    domain_column: DomainColumn = "domain",
    json: Json = False,
) -> None:
    """Write parquet with every input row and column, plus a score and a domain."""
    action = _call("predict.predict_logs", model, data, output, score_column, domain_column)
    perform(action, "\nWrote {0[rows]:,} scored rows to {0[output]}".format, json)


def main() -> None:
    app(prog_name="mdctr")
