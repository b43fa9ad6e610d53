"""The command line. Commands import what they need when they run, so that `--help` starts at once."""

import gc
import sys

import typer

from prep.cli import buckets, diff, eval, export, init, report, run, show, stages, train, transfer, upkeep, versions
from prep.cli.terminal import printable
from prep.errors import PrepError

app = typer.Typer(
    help="Turn speech and audio-visual corpora into versioned Arrow datasets for training.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(init.init)
app.command()(run.run)
app.command(cls=buckets.BucketsCommand)(buckets.buckets)
app.command()(report.report)
app.command()(show.show)
app.command()(export.export)
app.command()(train.train)
app.command("eval")(eval.evaluate)
app.command()(versions.versions)
app.command()(diff.diff)
app.command()(upkeep.tag)
app.command()(upkeep.verify)
app.command()(upkeep.gc)
app.command()(transfer.push)
app.command()(transfer.pull)
app.command()(stages.stages)
app.command()(stages.schema)


def main() -> None:
    # Imports and rows make many objects and few cycles, so collecting at the usual rate costs a tenth of a rerun.
    gc.set_threshold(100_000)
    try:
        app()
    except PrepError as error:
        sys.exit(f"Error: {printable(str(error), keep_lines=True)}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {printable(f'{place}{error.strerror or error}')}.")
    finally:
        # Nor need the last collection, at exit, visit them.
        gc.freeze()
