"""Ways to spoil a trace that keep every word in it. Each takes records and returns new ones."""

import re

from msgspec.structs import replace

from otel_runtree.model.span import Span

_TOOL_KINDS = re.compile(r'"?(execute_tool|tool|ai\.toolCall|(mcp_)?tool_call|Function: .*)"?', re.IGNORECASE)
_KIND_KEY = re.compile(r"operation\.name|span\.kind|\.(sub)?type|:subtype|spanType|operationId|ai\.kind|msg_template")
_CALL_ID_KEY = re.compile(r"(tool[._]?(call|use)?[._]id|toolCall\.id)$")
_CONTENT_KEY = re.compile(
    r"messages|prompt(?!_|s?\.tool|Tokens)|completion(?!_|Tokens)|instructions|(in|out)put(\.value)?$|span(In|Out)puts"
    r"|llm_re(quest|sponse)|tool_(call_args|response|arguments)|\.(arguments|args|result)$|response\.(text|toolCalls)"
    r"|re(quest|sponse)_data|^events$|final_result|^llm\.\w+\.choices"
)
_LONG_TEXT = 200


def _is_tool(record):
    stated = (value for key, value in record.attributes.items() if _KIND_KEY.search(key) and isinstance(value, str))
    return isinstance(record, Span) and (any(map(_TOOL_KINDS.fullmatch, stated)) or record.name.endswith(".step.tool"))


def _with_keys(record, rename):
    def renamed(attributes):
        return {new: value for key, value in attributes.items() if (new := rename(key))}

    if not isinstance(record, Span):
        return replace(record, attributes=renamed(record.attributes))
    events = [replace(event, attributes=renamed(event.attributes)) for event in record.events]
    return replace(record, attributes=renamed(record.attributes), events=events)


def _with_times(record, change):
    if not isinstance(record, Span):
        return replace(record, time_ns=change(record.time_ns))
    return replace(record, start_ns=change(record.start_ns), end_ns=record.end_ns and change(record.end_ns))


def unknown_keys(records):
    def rename(key):
        return f"acme.{key}" if _CONTENT_KEY.search(key) and "token_count" not in key else key

    return [_with_keys(record, rename) for record in records]


def meaningless_keys(records):
    """Like `unknown_keys`, but the new names give no hint of what they hold."""
    names = {}

    def rename(key):
        stem, dot, rest = re.match(r"(.*?)(\.(?=\d)|$)(.*)", key).groups()
        is_content = _CONTENT_KEY.search(key) and "token_count" not in key
        return f"acme.field{names.setdefault(stem, len(names))}{dot}{rest}" if is_content else key

    return [_with_keys(record, rename) for record in records]


def long_texts_moved(records):
    """Only the long content goes to unknown keys, as where a backend offloads it. The rest still looks whole."""

    def moved(attributes):
        return {
            f"acme.blob.{key}" if _CONTENT_KEY.search(key) and len(str(value)) > _LONG_TEXT else key: value
            for key, value in attributes.items()
        }

    return [replace(record, attributes=moved(record.attributes)) for record in records]


def no_call_ids(records):
    return [
        _with_keys(record, lambda key: None if _CALL_ID_KEY.search(key) else key) if _is_tool(record) else record
        for record in records
    ]


def _tools_clock(shift_ms):
    def disturb(records):
        return [
            _with_times(record, lambda at: at + shift_ms * 10**6) if _is_tool(record) else record for record in records
        ]

    return disturb


def _remote_clock(shift_ms):
    """Like `_tools_clock`, but all that a tool ran has the tool's clock too."""

    def disturb(records):
        remote, found = set(), {record.span_id for record in records if _is_tool(record)}
        while found:
            remote |= found
            found = {
                record.span_id for record in records if isinstance(record, Span) and record.parent_id in found
            } - remote
        return [
            _with_times(record, lambda at: at + shift_ms * 10**6) if record.span_id in remote else record
            for record in records
        ]

    return disturb


def coarse_clock(records):
    return [_with_times(record, lambda at: at // 10**8 * 10**8) for record in records]


def no_tool_spans(records):
    parents = {record.parent_id for record in records if isinstance(record, Span)}
    return [record for record in records if not _is_tool(record) or record.span_id in parents]


IDS_AND_CLOCKS = {
    "no_call_ids": no_call_ids,
    "tools_behind": _tools_clock(-80),
    "tools_ahead": _tools_clock(2000),
    "coarse_clock": coarse_clock,
}
MOVED_CONTENT = {
    "unknown_keys": unknown_keys,
    "meaningless_keys": meaningless_keys,
    "long_texts_moved": long_texts_moved,
}
REMOTE_CLOCKS = {"remote_behind": _remote_clock(-80), "remote_ahead": _remote_clock(2000)}
OTHERS = {
    "no_tool_spans": no_tool_spans,
    "no_ids_and_behind": lambda records: _tools_clock(-80)(no_call_ids(records)),
    "no_ids_and_coarse": lambda records: coarse_clock(no_call_ids(records)),
}
