"""Lists the commands, flags, settings and Python names as lines of text.

`python -m tests.released.surface` prints those that the user docs show, which is what `surface.txt` holds at a release.
"""

import dataclasses
import inspect
import pkgutil
import re
from importlib import import_module, metadata

import click

import otel_runtree
import otel_runtree.tasks
from otel_runtree.cli import main
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.settings import SinkSettings
from tests.docs.pages import ROOT

USER_DOCS = [ROOT / "README.md", *ROOT.glob("examples/**/README.md"), *ROOT.glob("docs/*.md")]


def surface():
    """Each line, with the words that the docs must have to show it."""
    lines = {*_commands(main, ()), *_names(otel_runtree), *_names(otel_runtree.tasks)}
    lines |= {(f"setting {name}", (name,)) for name in settings()}
    points = metadata.distribution("otel-runtree").entry_points
    return dict(lines | {(f"entry point {point.group} {point.name}", (point.name,)) for point in points})


def documented():
    shown = documented_words()
    return [line for line, words in surface().items() if shown.issuperset(map(_plain, words))]


def documented_words():
    """The words of the code in the user docs. A setting is one word in each of its three spellings."""
    text = "".join(page.read_text("utf-8") for page in USER_DOCS)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    return {_plain(word).removeprefix("otel_runtree_") for word in re.findall(r"[\w-]+", code)}


def _plain(word):
    return word.lstrip("-").replace("-", "_").lower()


def settings():
    for module in pkgutil.walk_packages(otel_runtree.__path__, "otel_runtree."):
        if not module.name.endswith("__main__"):
            groups = filter(dataclasses.is_dataclass, vars(import_module(module.name)).values())
            yield from (field.name for group in groups for field in dataclasses.fields(group) if field.metadata)


def _commands(command, path):
    name = " ".join(("otel-runtree", *path))
    # No page shows a hidden command, but `task hooks --install` has written its name and flags into users' settings.
    shown_by = (lambda *_: ()) if command.hidden else (lambda *words: (*path, *words))
    yield f"command {name}", shown_by()
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}
    # The docs promise these groups of settings to a command as a whole.
    for label, group in (("item", ItemSettings), ("target", SinkSettings)):
        names = {field.name for field in dataclasses.fields(group)}
        if names <= options.keys():
            yield f"{label} settings {name}", path
            options = {key: option for key, option in options.items() if key not in names}
    for option in options.values():
        for spelling in (*option.opts, *option.secondary_opts):
            yield f"flag {name} {spelling}{'' if option.is_flag else ' VALUE'}", shown_by(spelling)
        choices = option.metavar.strip("[]").split("|") if "|" in (option.metavar or "") else ()
        for choice in getattr(option.type, "choices", choices):
            yield f"choice {name} {option.opts[0]} {choice}", shown_by(option.opts[0], choice)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from _commands(command.get_command(context, inner), (*path, inner))


def _names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield f"name {path}", (name,)
        yield from _parameters(value, path, name)
        for member in dir(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and not hasattr(Exception, member):
                yield f"member {path}.{member}", (member,)
                yield from _parameters(getattr(value, member), f"{path}.{member}", member)


def _parameters(value, path, name):
    function = value.__init__ if inspect.isclass(value) else value
    if inspect.isfunction(function) and function.__module__.startswith("otel_runtree"):
        parameters = [value for key, value in inspect.signature(function).parameters.items() if key != "self"]
        for position, parameter in enumerate(parameters):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"parameter {path} #{position} {parameter.name}", (name,)
            elif parameter.kind is parameter.KEYWORD_ONLY:
                yield f"parameter {path} {parameter.name}", (name, parameter.name)


if __name__ == "__main__":
    print(*sorted(documented()), sep="\n")
