"""The command line. Commands import what they need when they run, so that `--help` starts at once."""

import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from prep.cli.terminal import printable
from prep.core import arrow_start
from prep.core.distribution import release
from prep.core.errors import PrepError
from prep.core.file_names import restart_in_utf8_mode

_VERSION_FIRST = "common:VersionFirstCommand"
# In the order of `--help`: each command's function in this package, and its class if it has one of its own.
COMMANDS = {
    "init": ["init:init"],
    "run": ["run:run"],
    "buckets": ["buckets:buckets", "buckets:BucketsCommand"],
    "report": ["report:report"],
    "show": ["show:show", _VERSION_FIRST],
    "explore": ["explore:explore"],
    "query": ["query:query", _VERSION_FIRST],
    "export": ["export:export", _VERSION_FIRST],
    "train": ["train:train"],
    "eval": ["eval:evaluate"],
    "transcribe": ["transcribe:transcribe"],
    "versions": ["versions:versions"],
    "diff": ["diff:diff"],
    "tag": ["maintenance:tag", _VERSION_FIRST],
    "verify": ["maintenance:verify"],
    "gc": ["maintenance:gc"],
    "push": ["sync:push", _VERSION_FIRST],
    "pull": ["sync:pull"],
    "stages": ["stages:stages"],
    "schema": ["stages:schema"],
    "plugins": ["plugins:plugins"],
}
# The commands that need Arrow but not pandas, each with the module that brings in most of what it uses.
_ON_ARROW = {
    "init": "prep.config.init.template",
    "run": "prep.api.running",
    "buckets": "prep.bin_estimation.job",
    "report": "prep.report.findings",
    "show": "prep.report.show.rows",
    "explore": "prep.report.explore.app",
    "query": "prep.report.database",
    "export": "prep.export.writing",
    "diff": "prep.store.compare",
    "gc": "prep.store.gc.disk",
    "push": "prep.api.sync",
    "pull": "prep.api.sync",
}


def _start(name: str, command: Callable[..., Any], /, **arguments: Any) -> Any:
    """Import what a command needs, end the garbage collector's pause, and run the command."""
    if name in _ON_ARROW:
        arrow_start.start_arrow_without_pandas()
        import_module(_ON_ARROW[name])
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return command(**arguments)


class _Commands(Mapping[str, Any]):
    """Each is imported and built when it is asked for, so that a new command costs the others nothing."""

    def __getitem__(self, name: str) -> Any:
        function, *kind = (resolve_name(f"{__name__}.{target}") for target in COMMANDS[name])
        alone = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
        # Given a short help, the list of commands wraps it and does not cut it.
        alone.command(name, short_help=function.__doc__, cls=kind[0] if kind else TyperCommand)(function)
        command: Any = typer.main.get_command(alone)
        command.callback = partial(_start, name, command.callback)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _Group(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _Commands()  # type: ignore[assignment]

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)


app = typer.Typer(
    cls=_Group,
    help="Turn speech and audio-visual corpora into versioned Arrow datasets for training.",
    epilog="Start with `prep init CORPUS`, and then `prep run`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_release(wanted: bool) -> None:
    if wanted:
        print(f"prep {release()}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_release, help="Print prep's release.")] = False,
) -> None:
    from prep.cli.logs import showing_logs

    context.with_resource(showing_logs())


def _fail(message: str) -> None:
    from prep.core.redaction import redacted, secrets_in_environment

    sys.exit(f"Error: {printable(redacted(message, secrets_in_environment()), keep_lines=True)}")


def main() -> None:
    restart_in_utf8_mode()
    # What imports make lives as long as the process, so the collector waits for the command, and then passes it over.
    gc.disable()
    # Pydantic would search every installed package for its own plug-ins, which only watch validation.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a transcript's letters gets their codes.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except PrepError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(printable(f"{place}{error.strerror or error}."))
    finally:
        # The collection at exit would take a tenth of a rerun.
        gc.freeze()
        gc.enable()
