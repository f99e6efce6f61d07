"""Every rule by which a span or a message is merged, moved, paired or left out. `explain` prints these sentences."""

from __future__ import annotations

from enum import StrEnum


class Rule(StrEnum):
    # These change what a span is, or where it hangs.
    NOT_WORK = "it records no work of its own, as a pending span or a stand-in for usage does"
    HOLDS_AGENT_LOOP = "its children are the parts of an agent's loop"
    NAMES_AN_AGENT = "it names an agent that its parent does not"
    RECURRING_LIBRARY_SPAN = "it recurs, and comes from the library that records the model calls"
    NAMED_LIKE_A_CALL = "it states no kind, and has the name of a tool that a model asked for"
    PROMPT_TEMPLATE = "it states no kind, and has no model, no usage and no reply but a prompt"
    USAGE_RECORD = "it only records the usage of model calls that have spans of their own"
    RESHAPES_STATE = "it is marked as an agent, but holds no call and only passes data on"
    MISSING_PARENT = "its parent is missing, so it was placed by its time"
    LINKED = "its trace has a link to that span, and links are followed"
    ROLL_UP = "it is a model span around other model calls, so it is the loop or the step that made them"
    INSIDE_MODEL_CALL = "it is work of its own that was recorded inside a model span"
    FOLLOWS_ITS_REQUEST = "it belongs beside the model call that asked for it"
    HOLDS_MODEL_LOOP = "it is a tool that holds a model loop or a team, which makes it an agent"
    HOLDS_ONE_AGENT = "a tool and the one agent that it ran are one run"
    COMMON_ANCESTOR = "calls with no agent above them make their common ancestor one"
    CALL_WITHOUT_SPAN = "a model asked for this call, and no span records it"
    SUMS_ITS_SIBLINGS = "an agent's span with nothing beneath it holds the words or the sum of the calls beside it"
    PAUSED_ATTEMPT = "it has no result, and the same call was carried out later, as after an approval"
    LOOP_ROUND = "it is one of several nameless agents with no input of their own, which are all that an agent holds"
    LOOP_STEP = "it is marked as a tool, but names no tool, and nobody asked for it"
    RAN_IN_THE_CALL = "it ran while the agent waited for a tool, and gave that tool's result"
    REJECTED_CALL = "the model was told that the call was not carried out"

    # These set a model call aside from the dialogue.
    STATED_ASIDE = "a span around it is marked as a guard, an evaluator or a summariser"
    MODEL_IN_A_TOOL = "a tool made this call as part of its own work"
    REPLACES_HISTORY = "it was given the history, and its reply then stood in place of that"
    INTERRUPTS_A_LOOP = "it read an agent's work in the middle of that agent's loop"
    LEFT_OUT_OF_HISTORY = "it read the dialogue, which then went on without its reply in the history"
    STATES_ITS_PURPOSE = (
        "it reads the dialogue, and its name or its directions say that it summarises, routes or checks"
    )
    FOLLOWS_THE_OUTPUT = "it came after the reply that the run recorded as its output"
    UNSEEN_VERDICT = "it gave a label or an object on a question that another call answered"
    CHECKS_A_DRAFT = "it gave a label or an object on a reply, whose author then went on"
    LABELS_THE_DIALOGUE = "it gave a few words on a question and its answer"
    REVIEWS_THE_CHAT = "it was given several turns of a chat, after the last of them had its answer"
    SAME_VOICE = "the other calls with its agent and instructions are beside the dialogue"

    # These are the evidence on twins, and on which run carried out a call.
    OTHER_IDS = "their ids differ"
    REUSED_ID = "their ids are equal, but the id is in use for more than one call"
    SAME_ID = "their ids are equal"
    OTHER_NAMES = "their names differ"
    OTHER_MODELS = "their models differ"
    OTHER_INPUTS = "their inputs or arguments differ"
    OTHER_OUTPUTS = "their outputs differ"
    SAME_RESULT = "the run gave the result that the model then read for the call"
    SAME_ARGUMENTS = "the run was given the arguments of the call"
    FAILED_ATTEMPT = "a failed attempt is not the call that then succeeded"
    NESTED = "one span wraps the other, and nothing in them disagrees"
    SAME_ENCLOSING_RUN = "it has the call's name, and ran next in the same agent"
    SAME_RECORDER = "one instrumentation does not record a call twice"
    OTHER_AGENTS = "they ran in different agents"
    SAME_TIME = "they agree in name or output, and their times fit"
    SAME_ORDER = "there are as many spans of this tool as calls to it, so they are paired in order"

    # These leave a message out of the conversation.
    TWIN_RECORD = "another span of the same call has an equal or richer copy"
    REPLAYED_HISTORY = "an earlier model call was given this or said it"
    LOSSY_REPLAY = "it is a shortened or reworded replay of an earlier message"
    GROWN_PROMPT = "it repeats the last prompt and its reply, so only what was added is shown"
    TOOL_RESULT = "it is a call's result, which is shown once, with that call"
    UNPAIRED_RESULT = "it is a result that fits no requested call, and that a tool's own span shows"
    PASSED_ON_ANSWER = "it is another agent's answer, passed on as a user message"
    RELAYED_RESULT = "it is the latest results, passed on as a user message"
    DELEGATED_TASK = "it is the task that the delegating call shows"
    TASK_COPY = "it is the user's question again, as another step was given it"
    RETOLD_TURNS = "it only retells earlier turns, in another form"
    SAME_INSTRUCTIONS = "this agent's instructions are shown once"
    RESUMED_CALL = "the call ran in this trace, and is shown where it ran"
    FINAL_ANSWER = "the final-answer tool's argument is shown as the answer, and its result says no more"
    HANDOFF_RESULT = "a handoff's result only acknowledges it"
    REPEATS_INNER_TURN = "it repeats what was said inside this run"
    REPEATS_INNER_FAILURE = "it repeats a failure from further down"
    FAILURE_TEXT = "the failure is shown once, by the exception's message where there is one"
    FRAMEWORK_STATE = "it is a step's or an agent's own data, which is shown only where no model call has the words"
    EMPTY = "it has no text"

    # These fold a run out of the run tree. Its turns move to the run that shows it.
    DETAIL = "the `detail` setting leaves out this kind of run"
    SILENT_MODEL_SPAN = "it has no reply and no usage, beside model calls that do"
    INSIDE_A_CALL = "it is transport or a helper beneath a call"
    WRAPPER = "it is a framework's own span around the work"
    WRAPS_ONE_AGENT = "it only wraps one agent"
    EMPTY_STEP = "it holds no call, no usage and no content"

    # This leaves a span's tokens out of the totals.
    USAGE_BENEATH = "the calls beneath it have figures of their own"


# What these rules leave out is plumbing. Every other rule claims a copy, which `books.py` checks.
PLUMBING = frozenset(
    {Rule.FINAL_ANSWER, Rule.HANDOFF_RESULT, Rule.FAILURE_TEXT, Rule.INSIDE_A_CALL, Rule.RELAYED_RESULT}
    | {Rule.REPEATS_INNER_FAILURE, Rule.RETOLD_TURNS}
)
