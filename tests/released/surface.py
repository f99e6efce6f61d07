"""Lists the public surface as lines of text. `python -m tests.released.surface` prints them."""

import dataclasses
import inspect
import pkgutil
from importlib import import_module, metadata

import click

import otel_runtree
import otel_runtree.tasks
from otel_runtree.cli import main
from otel_runtree.model.settings import ENV_PREFIX


def surface():
    return {*_commands(main, "otel-runtree"), *_settings(), *_names(otel_runtree), *_names(otel_runtree.tasks)} | {
        f"entry point {point.group} {point.name}" for point in metadata.distribution("otel-runtree").entry_points
    }


def _commands(command, path):
    yield f"command {path}"
    for position, argument in enumerate(one for one in command.params if isinstance(one, click.Argument)):
        yield f"argument {path} #{position} {'repeated' if argument.nargs == -1 else 'single'}"
    for option in (one for one in command.params if isinstance(one, click.Option)):
        for spelling in (*option.opts, *option.secondary_opts):
            yield f"flag {path} {spelling}{'' if option.is_flag else ' VALUE'}"
        choices = option.metavar.strip("[]").split("|") if "|" in (option.metavar or "") else ()
        for choice in getattr(option.type, "choices", choices):
            yield f"choice {path} {option.opts[0]} {choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _settings():
    for module in pkgutil.walk_packages(otel_runtree.__path__, "otel_runtree."):
        if not module.name.endswith("__main__"):
            groups = filter(dataclasses.is_dataclass, vars(import_module(module.name)).values())
            for field in (field for group in groups for field in dataclasses.fields(group) if field.metadata):
                yield f"setting {field.name}"
                if not field.metadata["python_only"]:
                    yield f"variable {ENV_PREFIX}{field.name.upper()}"


def _names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield f"name {path}"
        yield from _parameters(value, path)
        for member in dir(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and not hasattr(Exception, member):
                yield f"member {path}.{member}"
                yield from _parameters(getattr(value, member), f"{path}.{member}")


def _parameters(value, path):
    function = value.__init__ if inspect.isclass(value) else value
    if inspect.isfunction(function) and function.__module__.startswith("otel_runtree"):
        for position, one in enumerate(inspect.signature(function).parameters.values()):
            if one.kind is one.POSITIONAL_OR_KEYWORD:
                yield f"parameter {path} #{position} {one.name}"
            elif one.kind is one.KEYWORD_ONLY:
                yield f"parameter {path} {one.name}"
            else:
                yield f"parameter {path} {one.kind.description}"


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
