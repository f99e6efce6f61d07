"""Other people's checks of what `export` writes. Each returns a line for every fault that it finds."""

import os
import subprocess

from integration.environments import environment, interpreter

# Harbor's validator needs only pydantic, and Harbor's other dependencies are large.
HARBOR = ("--no-deps", "harbor==0.26.0", "pydantic==2.14.4", "pydantic-core==2.50.5", "annotated-types==0.8.0")
HARBOR += ("typing-extensions==4.16.0", "typing-inspection==0.4.5")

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


def chat_faults(lines):
    return _faults(environment("mistral", "mistral-common==1.13.1"), CHECK_CHATS, lines)


def _faults(programs, check, lines):
    command, plain = [programs / "python", "-c", check], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, input=lines, capture_output=True, text=True, env=plain)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
