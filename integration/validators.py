"""Other people's checks of what `export` writes. Each returns a line for every fault that it finds."""

import json
import os
import subprocess

from integration.environments import ROOT, environment, interpreter

# Harbor's validator needs only pydantic, and Harbor's other dependencies are large.
HARBOR = ("--no-deps", "harbor==0.26.0", "pydantic==2.14.4", "pydantic-core==2.50.5", "annotated-types==0.8.0")
HARBOR += ("typing-extensions==4.16.0", "typing-inspection==0.4.5")
# Rendering TRL's templates needs neither PyTorch nor the other large dependencies of TRL.
TRANSFORMERS = ("transformers==5.27.1", "jinja2==3.1.6")
TRL = ("--no-deps", "trl==1.20.0")

CHECK_ATIF_FILES = """
import sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for path in sys.stdin.read().splitlines():
    validator = TrajectoryValidator()
    if not validator.validate(path):
        print(path, validator.get_errors())
"""
CHECK_ATIF = """
import json, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for number, line in enumerate(sys.stdin, 1):
    validator = TrajectoryValidator()
    if not validator.validate(json.loads(line)):
        print(number, validator.get_errors())
"""
CHECK_CHATS = """
import json, sys
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import MistralRequestValidatorV13, ValidationMode
validator = MistralRequestValidatorV13(ValidationMode.finetuning)
for number, line in enumerate(sys.stdin, 1):
    chat = json.loads(line)
    try:
        request = ChatCompletionRequest.from_openai(chat["messages"], tools=chat.get("tools"))
        validator.validate_messages(request.messages)
    except Exception as error:
        print(number, repr(error))
"""


def atif_faults(lines):
    return _faults(environment("harbor", *HARBOR, python=interpreter("3.12")), CHECK_ATIF, lines)


def atif_file_faults(paths):
    programs = environment("harbor", *HARBOR, python=interpreter("3.12"))
    return _faults(programs, CHECK_ATIF_FILES, "\n".join(map(str, paths)))


def template_faults(lines):
    """The faults under each of TRL's chat templates that takes tools, by the template's name."""
    [templates] = environment("trl", *TRL).parent.glob("lib/*/site-packages/trl/chat_templates")
    check = (ROOT / "integration" / "clients" / "trl_templates.py").read_text("utf-8")
    return json.loads(_faults(environment("transformers", *TRANSFORMERS), check, lines, templates)[0])


def chat_faults(lines):
    return _faults(environment("mistral", "mistral-common==1.13.1"), CHECK_CHATS, lines)


def _faults(programs, check, lines, *arguments):
    command, plain = [programs / "python", "-c", check, *arguments], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, input=lines, capture_output=True, text=True, env=plain)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
