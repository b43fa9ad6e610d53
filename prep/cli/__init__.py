"""The command line. Commands import what they need when they run, so that `--help` starts at once."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from prep.cli import (
    buckets,
    diff,
    eval,
    export,
    init,
    maintenance,
    plugins,
    report,
    run,
    show,
    stages,
    sync,
    train,
    versions,
)
from prep.cli.common import VersionFirstCommand
from prep.cli.terminal import printable
from prep.core.errors import PrepError
from prep.core.file_names import restart_in_utf8_mode

app = typer.Typer(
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
        from importlib.metadata import version

        print(f"prep {version('prep')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_release, help="Print prep's release.")] = False,
) -> None:
    from prep.cli.logs import showing_logs

    context.with_resource(showing_logs())


def _add(command: Callable[..., None], name: str | None = None, **options: Any) -> None:
    # Given a short help, the list of commands wraps it and does not cut it.
    app.command(name, short_help=command.__doc__, **options)(command)


_add(init.init)
_add(run.run)
_add(buckets.buckets, cls=buckets.BucketsCommand)
_add(report.report)
_add(show.show, cls=VersionFirstCommand)
_add(export.export, cls=VersionFirstCommand)
_add(train.train)
_add(eval.evaluate, "eval")
_add(versions.versions)
_add(diff.diff)
_add(maintenance.tag, cls=VersionFirstCommand)
_add(maintenance.verify)
_add(maintenance.gc)
_add(sync.push, cls=VersionFirstCommand)
_add(sync.pull)
_add(stages.stages)
_add(stages.schema)
_add(plugins.plugins)


def _fail(message: str) -> None:
    from prep.core.redaction import redacted, secrets_in_environment

    sys.exit(f"Error: {printable(redacted(message, secrets_in_environment()), keep_lines=True)}")


def main() -> None:
    restart_in_utf8_mode()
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
