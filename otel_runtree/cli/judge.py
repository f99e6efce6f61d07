"""`otel-runtree judge`."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from urllib3.util import parse_url

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.judge.examples import choose_examples
from otel_runtree.analysis.judge.prompt import Prompt
from otel_runtree.analysis.judge_rates import judge_rates
from otel_runtree.analysis.label_tables import load_labels
from otel_runtree.analysis.where import reads_peoples_labels
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import questions_option
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.judge_tables import RatedRuns, print_rates
from otel_runtree.cli.matching import Matches, filters_items
from otel_runtree.cli.pages import person_name
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted, escape_controls, one_line, print_stderr_line
from otel_runtree.drivers.offline.bucket_copy import copies_folder
from otel_runtree.labels.store import LabelStore, store_folder
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Question, QuestionsError, load_questions
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.privacy.redact import Redactor
from otel_runtree.prices import Prices
from otel_runtree.sinks.targets import target_name

if TYPE_CHECKING:
    from otel_runtree.analysis.judge.judging import Ask, Judging, Tally

_DEFAULT_SERVER = "https://api.openai.com/v1"
_DEFAULT_MAX_COST = 5.0
# A server may give another message for every request.
_ERRORS_SHOWN = 5
_LONGEST_TIMEOUT = 24 * 3600


def _not_nan(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("it must be a number")
    return value


@click.command(
    cls=SectionedCommand, sections={"Main options": "--question --model --name --base-url --dry-run --max-cost"}
)
@click.option(
    "--question", "question_name", required=True, metavar="NAME", help="A question's or a failure mode's name."
)
@click.option("--model", required=True, metavar="MODEL", help="The model, as its server calls it.")
@click.option(
    "--name",
    required=True,
    metavar="NAME",
    type=person_name,
    help="The judge's name, under which its answers are stored.",
)
@click.option("--base-url", metavar="URL", help="A server with OpenAI's API.  [default: OPENAI_BASE_URL, else OpenAI]")
@click.option("--dry-run", is_flag=True, help="Print the first prompt and the likely cost, and send nothing.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0),
    callback=_not_nan,
    metavar="DOLLARS",
    help=f"Stop before spending more than this.  [default: {_DEFAULT_MAX_COST:g}]",
)
@click.option(
    "--max-chars",
    metavar="N",
    type=click.IntRange(2000),
    default=24_000,
    show_default=True,
    help="Cut a run to this many characters.",
)
@click.option(
    "--examples",
    metavar="N",
    type=click.IntRange(0),
    default=0,
    help="Show the model this many runs that people labelled.",
)
@click.option(
    "--parallel", metavar="N", type=click.IntRange(1, 256), default=8, show_default=True, help="Requests at a time."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, _LONGEST_TIMEOUT, min_open=True),
    callback=_not_nan,
    default=120,
    show_default=True,
    help="How long a request may take.",
)
@click.option("--retry-unanswered", is_flag=True, help="Ask again where the last reply was no answer.")
@questions_option
@filters_items
@reads_paths
def judge(
    paths: tuple[str, ...],
    question_name: str,
    model: str,
    name: str,
    base_url: str | None,
    dry_run: bool,
    max_cost: float | None,
    max_chars: int,
    examples: int,
    parallel: int,
    timeout: float,
    retry_unanswered: bool,
    questions_file: Path | None,
    **given: Any,
) -> None:
    """Have a model answer a question on each run, and check it against people.

    This sends the runs' conversations to the model's server. The key is read from OPENAI_API_KEY.

    The answers are stored beside the first of the PATHS. Name the folder that people labelled too, for its questions,
    its failure modes and its labels. The exit status is 1 if some runs could not be asked.
    """
    if not find_spec("openai"):
        raise click.UsageError("judge needs the extra judge: pip install 'otel-runtree[judge]'")
    from otel_runtree.analysis.judge.client import ModelClient
    from otel_runtree.analysis.judge.judging import Judging

    store = LabelStore(_folder_for_answers(paths[0]))
    question = _question(question_name, paths, questions_file)
    if examples and (question.turns or question.type not in ("choice", "scale")):
        raise click.UsageError("--examples needs a single choice or a scale on the whole run")
    matches = Matches(paths, given)
    settings = resolve(ItemSettings, given)
    prompt = Prompt(question, max_chars, choose_examples(matches.index, question, name, examples, Redactor(settings)))
    if len(prompt.example_ids) < examples:
        print_stderr_line(f"only {counted(len(prompt.example_ids), 'labelled run')} can serve as examples")
    stores = [
        store,
        *(LabelStore(folder) for folder in matches.index.folders if folder != store.path.parents[1].absolute()),
    ]
    judging = Judging(stores, name, model, prompt, Prices(settings.prices))
    if retry_unanswered:
        judging.forget_unanswered()
    has_price = judging.cost_of(Usage(1, 1)) is not None
    if max_cost is not None and not has_price:
        raise click.UsageError(
            one_line(f"--max-cost needs the price of {model}, which is unknown; give it with --prices")
        )
    server = _checked_address(base_url or os.environ.get("OPENAI_BASE_URL") or _DEFAULT_SERVER)
    [[runs]] = matches.index.query(f"SELECT count(*) FROM items WHERE {matches.condition}")
    if dry_run:
        _print_plan(judging, judging.asks(matches), f"{model} at {target_name(server)}")
        sys.exit(1 if matches.has_failed else 0)

    with closing(ModelClient(model, base_url, timeout, prompt.schema)) as client:
        print_stderr_line(f"asking {model} at {target_name(server)} about {counted(runs, 'run')}")
        try:
            # An empty file is written first, so that nothing is paid for that could not be stored.
            store.append([])
            asks = judging.asks(_with_progress(matches, runs))
            judging.run(asks, client, parallel, _DEFAULT_MAX_COST if max_cost is None else max_cost)
        except KeyboardInterrupt:
            print_stderr_line("interrupted; waiting a little for the replies under way, or for another Ctrl-C")
            judging.store_last_replies()
            raise
        except OSError as error:
            raise click.ClickException(one_line(f"cannot write to {store.path}: {error.strerror or error}")) from None
        finally:
            _report(judging.tally, has_price)
    load_labels(matches.index)
    rates = judge_rates(matches.index, matches.condition, is_chosen_by_labels=reads_peoples_labels(given["where"]))
    own = [rate for rate in rates if (rate.question, rate.judge) == (question.name, name)]
    print_rates(own, {}, RatedRuns(paths, given["where"], given["since"], runs, matches.index))
    sys.exit(1 if matches.has_failed or judging.tally.failed or judging.tally.stopped else 0)


def _checked_address(server: str) -> str:
    with suppress(ValueError):
        if (address := parse_url(server)).scheme in ("http", "https") and address.host:
            return server
    raise click.BadParameter("it must be an address such as http://127.0.0.1:8080/v1", param_hint="--base-url")


def _folder_for_answers(path: str) -> Path:
    if not (Path(path).is_dir() or Path(path).is_file()) or Path(path).is_relative_to(copies_folder()):
        raise click.UsageError("answers are stored beside the runs, so the first path must be a local folder or file")
    return store_folder(Path(path))


def _question(name: str, paths: Sequence[str], file: Path | None) -> Question:
    """A question that the user wrote comes before one of our defaults, whichever folder has it."""
    try:
        lists = [load_questions(store_folder(Path(path)), file) for path in paths]
    except QuestionsError as error:
        raise click.ClickException(one_line(str(error))) from None
    known = [question for questions in lists for question in questions]
    if found := [question for question in known if question.name == name]:
        return min(found, key=lambda question: question in DEFAULT_QUESTIONS)
    names = ", ".join(dict.fromkeys(question.name for question in known))
    raise click.BadParameter(one_line(f"there is no question {name!r}; there are {names}"), param_hint="--question")


def _with_progress(items: Iterable[Item], total: int) -> Iterator[Item]:
    with ProgressLine() as progress:
        for done, item in enumerate(items):
            progress.show("judging", done, total)
            yield item


def _print_plan(judging: Judging, asks: Iterable[Ask], destination: str) -> None:
    new = known = cut = tokens = 0
    cost: float | None = None
    for ask in asks:
        if judging.is_known(ask):
            known += 1
            continue
        for message in () if new else ask.request.messages:
            click.echo(f"--- {message['role']}\n{escape_controls(message['content'])}\n")
        usage = judging.likely_usage(ask)
        new, cut, tokens = new + 1, cut + bool(ask.request.cut), tokens + (usage.input_tokens or 0)
        if (price := judging.cost_of(usage)) is not None:
            cost = (cost or 0) + price
    price_text = "an unknown price" if cost is None else f"about {figures.dollars(Usage(cost_usd=cost))}"
    plan = f"Would send {counted(new, 'request')} to {destination}"
    click.echo(one_line(f"{plan}, with about {tokens:,} input tokens, for {price_text}." if new else f"{plan}."))
    click.echo(f"{known:,} were asked before, and {cut:,} would be cut to --max-chars.")


def _report(tally: Tally, has_price: bool) -> None:
    cost = f"it cost {figures.dollars(Usage(cost_usd=tally.cost))}" if has_price else "the model's price is unknown"
    print_stderr_line(
        f"answered {tally.answered:,}, unanswered {tally.unanswered.total():,}, asked before {tally.known:,}; {cost}"
    )
    for problem, count in tally.unanswered.most_common():
        print_stderr_line(f"{count:,} unanswered, since {problem}; --retry-unanswered asks again")
    if tally.too_long:
        print_stderr_line("to have the longest runs answered, lower --max-chars or raise the server's context")
    if tally.cut:
        print_stderr_line(f"{tally.cut:,} were cut to --max-chars; the column `cut` of `labels` says by how much")
    if tally.cut_by_server:
        print_stderr_line(
            f"the server seems to have cut {tally.cut_by_server:,}; raise its context or lower --max-chars"
        )
    for error, count in tally.failed.most_common(_ERRORS_SHOWN):
        print_stderr_line(f"{counted(count, 'request')} failed: {error}")
    if tally.stopped:
        print_stderr_line(f"stopped, since {tally.stopped}")
    if tally.stopped or tally.failed:
        print_stderr_line("the same command goes on with the rest")
