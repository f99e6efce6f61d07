"""Flags made from settings, so that a setting is declared once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from otel_runtree.cli.terminal import print_stderr

Command = TypeVar("Command", bound=Callable[..., Any])

_NEED_SPANS = ("follow_links", "detail", "keep_attributes", "prices", "dialects", "keep_spans")

questions_option = click.option(
    "--questions",
    "questions_file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The questions that annotators are asked.  [default: questions.toml beside the items, else built-in ones]",
)


def flags_for(*groups: Any) -> Callable[[Command], Command]:
    """Add one flag per setting. A flag that is not given arrives as None, so `settings.resolve` chooses its value."""

    def decorate(command: Command) -> Command:
        for field in reversed([field for group in groups for field in dataclasses.fields(group)]):
            command = _flag(field)(command)
        return command

    return decorate


def warn_of_flags_that_need_spans(given: Mapping[str, Any]) -> None:
    """Warn of flags that do nothing to stored items. Variables get no warning, as they serve other commands too."""
    for name in filter(given.get, _NEED_SPANS):
        print_stderr(f"--{name.replace('_', '-')}: it needs the spans, so it does not change stored items")


def _flag(field: dataclasses.Field[Any]) -> Callable[[Command], Command]:
    name, parse, doc = field.name.replace("_", "-"), field.metadata["parse"], field.metadata["doc"]
    if field.default not in (None, (), False):
        doc += f"  [default: {field.default}]"
    if parse is bool:
        return click.option(f"--{name}/--no-{name}", default=None, help=doc)
    metavar = f"[{'|'.join(get_args(parse))}]" if get_origin(parse) is Literal else "VALUE"
    return click.option(
        f"--{name}", metavar=metavar, multiple=field.metadata["many"], callback=_none_if_empty, help=doc
    )


def _none_if_empty(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    return None if value == () else value
