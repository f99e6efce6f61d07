"""Translates between our questions and Potato's annotation schemes, and writes the config that Potato is run with."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import yaml

from otel_runtree.labels.potato.project import CONFIG, SERVED_CONFIG, ProjectError, template
from otel_runtree.labels.potato.state import PROJECT_FOLDER
from otel_runtree.model.questions import Binding, BindingNames, Question
from otel_runtree.sinks.potato.safe_copy import neutralise
from otel_runtree.storage.files import replace_file

Config: TypeAlias = dict[str, Any]

# Potato can bind a scheme only to agents that its config names, and so misses sub-agents that turn up later. This key
# of a scheme is our own, and `page.js` applies it.
SUB_AGENTS_ONLY = "sub_agents_only"

WAITING_PHASE = "waiting"

_POTATO_TYPES = {"choice": "radio", "multiple": "multiselect", "scale": "likert", "text": "text"}
_OUR_TYPES = {potato: ours for ours, potato in _POTATO_TYPES.items()} | {"select": "choice"}
_NAME_KEYS = ("step_types", "agents", "tools", "runs")
# These share one scope at the foot of each page. The last one starts the work. Three of them wrap `fetch`, and
# `saving.js` must be innermost, so that a logout waits for the requests in its queue.
_SCRIPTS = ("saving.js", "logout.js", "restarts.js", "revisions.js", "page.js")
# With these, Potato would take the empty save of `restarts.js` for an answer.
_FEATURES_THAT_COUNT_SAVES = ("attention_checks", "gold_standards", "webhooks")
_WAITING_FILE = "waiting.json"
# Nobody sees this page, since `page.js` leaves it at once. Its question keeps anyone from going on to Potato's last
# page, from which there is no way back.
_WAITING_PAGE = [
    {"name": "waiting", "annotation_type": "radio", "description": "Reload.", "labels": ["wait"], "required": True}
]


def schemes_yaml(questions: Sequence[Question]) -> str:
    return yaml.safe_dump(list(map(_scheme, questions)), sort_keys=False, default_flow_style=None, width=120)


def _scheme(question: Question) -> Config:
    scheme: Config = {"name": question.name, "annotation_type": _POTATO_TYPES[question.type]}
    scheme["description"] = question.prompt or question.name
    if question.options:
        scheme["labels"] = list(question.options)
    if question.type == "scale":
        scheme |= {"size": question.size, "min_label": question.low or "low", "max_label": question.high or "high"}
    if question.required:
        scheme["required"] = True
    if binding := question.turns:
        names = {key: list(getattr(binding, key)) for key in _NAME_KEYS if getattr(binding, key)}
        scheme |= {"turn_level": True, "turn_binding": {"field": "conversation", **names}}
        if binding.sub_agents:
            scheme[SUB_AGENTS_ONLY] = True
    return scheme


def read_config(project: Path) -> Config:
    path = project / CONFIG
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ProjectError(f"{path}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ProjectError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise ProjectError(f"{path} must hold settings such as `annotation_schemes:`; delete it to get a fresh one")
    return config


def own_data_folder(project: Path) -> Path | None:
    """The folder of items that a Potato of the user's own reads, if its config names one."""
    with suppress(ProjectError, OSError):
        if project.name != PROJECT_FOLDER and isinstance(name := read_config(project).get("data_directory"), str):
            return project / name
    return None


def config_questions(config: Config) -> Iterator[Question]:
    """The schemes that have an equivalent question, from which `labels` knows their types and their turns."""
    for scheme in _schemes(config):
        with suppress(ValueError, KeyError, TypeError):
            binding = _binding(scheme)
            # We cannot tell on which turns a scheme was asked if it is bound in a way that only Potato has.
            if not binding.keys() & {"speakers", "turn_range"}:
                turns = {key: binding[key] for key in _NAME_KEYS if key in binding}
                turns["sub_agents"] = bool(scheme.get(SUB_AGENTS_ONLY))
                kind, labels = _OUR_TYPES[scheme["annotation_type"]], scheme.get("labels") or ()
                options = tuple(str(label["name"] if isinstance(label, dict) else label) for label in labels)
                yield Question(
                    name=scheme["name"],
                    type="choice" if kind == "scale" and options else kind,  # type: ignore[arg-type]
                    options=options,
                    size=scheme.get("size", 5),
                    required=scheme.get("required") is True,
                    turns=msgspec.convert(turns, Binding) if scheme.get("turn_level") else None,
                )


def binding_warnings(config: Config, names: BindingNames) -> Iterator[str]:
    for scheme in _schemes(config):
        for key, wanted in _binding(scheme).items():
            if key in _NAME_KEYS and isinstance(wanted, list):
                yield from names.unknown(str(scheme.get("name")), key, list(map(str, wanted)))


def has_own_phases(config: Config) -> bool:
    """True for a study with pages before or after the labelling, whose end is the user's own choice."""
    return bool(config.get("phases"))


def write_served_config(project: Path, config: Config) -> None:
    """Write the config that Potato is started with: the user's, with our script and a queue that never closes."""
    schemes = [_served_scheme(scheme) for scheme in _schemes(config)]
    settings = {
        "subAgentsOnly": [scheme.get("name") for scheme in _schemes(config) if scheme.get(SUB_AGENTS_ONLY)],
        "savesPlace": not any(map(config.get, _FEATURES_THAT_COUNT_SAVES)),
    }
    settings_json = neutralise(json.dumps(settings, default=str).encode()).decode()
    script = f"<script>{{const settings = {settings_json};\n{''.join(map(template, _SCRIPTS))}}}</script>"
    served = config | {"custom_footer_html": f"{config.get('custom_footer_html') or ''}{script}"}
    if schemes and len(schemes) == len(config["annotation_schemes"]):
        served["annotation_schemes"] = schemes
    if not has_own_phases(config):
        waiting = {"type": "poststudy", "file": _WAITING_FILE}
        served["phases"] = {"order": ["annotation", WAITING_PHASE], WAITING_PHASE: waiting}
        served["allow_phase_back_navigation"] = True
        replace_file(project / _WAITING_FILE, json.dumps(_WAITING_PAGE).encode())
    header = f"# Made from {CONFIG} at each start. Edit that file, not this one.\n"
    replace_file(project / SERVED_CONFIG, (header + yaml.safe_dump(served, sort_keys=False)).encode())


def _served_scheme(scheme: Config) -> Config:
    served = {key: value for key, value in scheme.items() if key != SUB_AGENTS_ONLY}
    if binding := _binding(scheme):
        # A name such as `<lambda>` must be spelt as it is in Potato's copy of the item.
        served["turn_binding"] = json.loads(neutralise(json.dumps(binding, default=str).encode()))
    return served


def _schemes(config: Config) -> list[Config]:
    schemes = config.get("annotation_schemes")
    return [scheme for scheme in schemes if isinstance(scheme, dict)] if isinstance(schemes, list) else []


def _binding(scheme: Config) -> Config:
    return binding if isinstance(binding := scheme.get("turn_binding"), dict) else {}
