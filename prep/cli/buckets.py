"""`prep buckets`."""

import ast
import re
import sys
from contextlib import redirect_stdout, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from prep.cli.common import DEFAULT_PIPELINE, AsJson, Store
from prep.cli.terminal import print_json, print_notes
from prep.core.errors import PrepError

if TYPE_CHECKING:
    from prep.nemo.budget import Budget, TriedBudget

_LISTS = ("-t", "--tokenizer", "-a", "--langs")
_SWITCHES = {"-q": "quiet", "--quiet": "quiet", "-m": "measure-total-length", "--measure-total-length": None}

Method = StrEnum("Method", ["optimal", "nemo"])
Unit = StrEnum("Unit", ["tokens", "seconds"])
Score = StrEnum("Score", ["zscore", "mad"])
Quantization = StrEnum("Quantization", ["none", "pow2", "pow2sum"])


class BucketsCommand(TyperCommand):
    """Also takes NeMo's spellings: underscores in flags, `-t A B`, and `-q True`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {flag for param in self.params if not getattr(param, "is_flag", False) for flag in param.opts}
        rewritten: list[str] = []
        flag, has_input, spare = "", False, None
        for arg in args:
            previous = rewritten[-1] if rewritten else ""
            if previous in valued and previous.startswith("-"):
                rewritten.append(arg)
            elif previous in _SWITCHES and arg.lower() in ("true", "false", "1", "0"):
                name = _SWITCHES[previous] or previous[2:]
                rewritten[-1] = f"--{name}" if arg.lower() in ("true", "1") else f"--no-{name}"
            elif arg.startswith("-"):
                flag = re.sub(r"^--[\w-]+", lambda found: found[0].replace("_", "-"), arg)
                rewritten.append(flag)
            elif flag in _LISTS:
                spare = len(rewritten)
                rewritten += [flag, arg]
            else:
                has_input = True
                rewritten.append(arg)
        if not has_input and spare is not None:  # As in `-t char INPUT`.
            del rewritten[spare]
        return super().parse_args(ctx, rewritten)


def _option(help: str, *flags: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar, show_default=False)


def buckets(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A manifest, an input_cfg YAML, a pipeline or a version.")
    ] = DEFAULT_PIPELINE,
    buckets: Annotated[int | None, _option("Input buckets; by default 30.", "-b", "--buckets")] = None,
    sub_buckets: Annotated[
        int | None, _option("Output sub-buckets for each. Without it, bins are 1D.", "-s", "--sub-buckets")
    ] = None,
    tokenizer: Annotated[
        list[str] | None,
        _option("char, a SentencePiece model or a Hugging Face name; or one for each language.", "-t", "--tokenizer"),
    ] = None,
    langs: Annotated[list[str] | None, _option("The language of each tokenizer.", "-a", "--langs")] = None,
    method: Annotated[Method | None, _option("Least padding (the default), or NeMo's exact numbers.")] = None,
    unit: Annotated[Unit | None, _option("Of input lengths; by default the config's, or else tokens.")] = None,
    token_equivalent_duration: Annotated[float | None, _option("Seconds of audio per token; by default 0.08.")] = None,
    measure_total_length: Annotated[
        bool | None,
        _option(
            "Measure input plus output, as for a decoder.", "-m", "--measure-total-length/--no-measure-total-length"
        ),
    ] = None,
    output_weight: Annotated[float | None, _option("Minimise input padding + this x output padding; 1.")] = None,
    quantize: Annotated[Quantization | None, _option("Allow only round caps.", "--quantize", "--quantize-bins")] = None,
    z_threshold: Annotated[
        float | None,
        _option("Outliers score above this; 6 in tokens, 4 in seconds.", "--z-threshold", "--token-outlier-threshold"),
    ] = None,
    outlier_score: Annotated[Score | None, _option("By mean and deviation (the default), or median and MAD.")] = None,
    drop_outliers: Annotated[
        bool, _option("Leave no room for outliers in NeMo's bins, so that it drops them.", "--drop-outliers")
    ] = False,
    lower: Annotated[float | None, _option("The least length, in the unit in use.", "-l")] = None,
    upper: Annotated[float | None, _option("The greatest length, in the unit in use.", "-u")] = None,
    min_duration: Annotated[float | None, _option("In seconds.")] = None,
    max_duration: Annotated[float | None, _option("In seconds.")] = None,
    min_tokens: Annotated[float | None, _option("Of input; with -m, of input plus output.")] = None,
    max_tokens: Annotated[float | None, _option("Of input; with -m, of input plus output.")] = None,
    min_tps: Annotated[float | None, _option("Output tokens per second.")] = None,
    max_tps: Annotated[float | None, _option("Output tokens per second.")] = None,
    min_tpt: Annotated[float | None, _option("Output tokens per input token.")] = None,
    max_tpt: Annotated[float | None, _option("Output tokens per input token.")] = None,
    max_unreadable: Annotated[float | None, _option("The share of rows that may be unreadable; 0.1.")] = None,
    num_examples: Annotated[int | None, _option("Use a sample of this many rows.", "-n", "--num-examples")] = None,
    seed: Annotated[int | None, _option("For the sample; by default 0.")] = None,
    split: Annotated[str | None, _option("By default, those for training.", metavar="NAME")] = None,
    text_field: Annotated[str | None, _option("The column of transcripts.", metavar="NAME")] = None,
    lang_field: Annotated[str | None, _option("The column of languages.", metavar="NAME")] = None,
    prompt_format: Annotated[
        str | None,
        _option(
            "plain, canary, canary2, llama3, qwen, nemotron-nano-v3, nemotron-h or chat-template.",
            "-f",
            "--prompt-format",
        ),
    ] = None,
    prompt: Annotated[
        str | None, _option("Default slots, as in [{'role': 'user', 'slots': {'message': 'Hi'}}].", "-p", "--prompt")
    ] = None,
    audio_locator_tag: Annotated[str | None, _option("What stands for audio in a conversation.")] = None,
    trust_remote_code: Annotated[
        bool, _option("Let a Hugging Face tokenizer run its code.", "--trust-remote-code")
    ] = False,
    batch_duration: Annotated[
        str | None,
        _option(
            "Give batch sizes for this many padded seconds. `auto` tries a pipeline's `train:` model on the GPU.",
            "--batch-duration",
            "--batch-seconds",
            metavar="SECONDS",
        ),
    ] = None,
    batch_tokens: Annotated[int | None, _option("Give batch sizes for this many padded tokens.")] = None,
    source_config: Annotated[Path | None, _option("A NeMo training config to copy and patch.", metavar="FILE")] = None,
    output_config: Annotated[Path | None, _option("Where the patched copy goes.", metavar="FILE")] = None,
    gpus: Annotated[
        int | None, typer.Option(min=1, show_default=False, help="On all nodes, for the patched trainer's steps.")
    ] = None,
    store: Store = None,
    quiet: Annotated[bool, _option("Print only the bins.", "-q", "--quiet/--no-quiet")] = False,
    as_json: AsJson = False,
) -> None:
    """Estimate bucket bins, with no audio decoded."""
    from prep.bin_estimation.job import find_buckets
    from prep.cli.bucket_tables import inline, print_report

    if (source_config is None) != (output_config is None):
        raise PrepError("--source-config and --output-config go together.")
    if str(batch_duration).lower() == "auto" and batch_tokens is None:
        budget: Budget | TriedBudget | None = _tried_budget(source, store, source_config)
    else:
        budget = _budget(batch_duration, batch_tokens)
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if prompt is not None:
        given["prompt"] = _slots(prompt)
    configs = (source_config, output_config) if source_config and output_config else None

    # What a user's stage prints must not end up in the result.
    with redirect_stdout(sys.stderr):
        result = find_buckets(source, given, budget=budget, configs=configs, store=store)
    print_notes(result.notes)
    if as_json:
        print_json(result.report())
    elif quiet:
        print(inline(result.bare_bins()))
    else:
        print_report(result.report())


def _budget(seconds: str | None, tokens: int | None) -> "Budget | None":
    from prep.nemo.budget import Budget

    with suppress(ValueError):
        budgets = [Budget(float(seconds), "seconds")] if seconds is not None else []
        budgets += [Budget(tokens, "tokens")] if tokens is not None else []
        if len(budgets) < 2 and all(0 < budget.size < 1e12 for budget in budgets):
            return next(iter(budgets), None)
    raise PrepError("Give either --batch-duration or --batch-tokens, as a number above 0. The first may be `auto`.")


def _tried_budget(source: str, store: Path | None, nemo_config: Path | None) -> "TriedBudget":
    from prep.nemo.budget import TriedBudget
    from prep.train.training import batch_sizer

    if nemo_config:
        raise PrepError("--batch-duration auto tries a pipeline's own model, and cannot load that of --source-config.")
    return TriedBudget(batch_sizer(source, store))


def _slots(written: str) -> Any:
    try:
        return ast.literal_eval(written)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise PrepError("--prompt must be a list like [{'role': 'user', 'slots': {'pnc': 'yes'}}].") from None
