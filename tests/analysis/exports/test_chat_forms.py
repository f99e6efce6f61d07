"""Chats as OpenAI's format and TRL's templates need them."""

from collections import Counter
from copy import deepcopy

from otel_runtree.analysis.exports.chat_forms import openai_chat, trl_chat


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(names_by_id, content="", **more):
    """A reply with calls, and their results."""
    calls = [{"id": key, "function": {"name": name, "arguments": "{}"}} for key, name in names_by_id.items()]
    results = [said("tool", f"from {name}", tool_call_id=key) for key, name in names_by_id.items()]
    return [said("assistant", content, tool_calls=calls, **more), *results]


def test_long_call_ids_are_shortened_and_still_match_their_own_results():
    ids = ["x" * 60 + "1", "x" * 60 + "2", "x" * 40]
    messages = [said("user", "Go"), *calling(dict.fromkeys(ids, "look")), said("assistant", "Done")]
    before, losses = deepcopy(messages), Counter()
    _, reply, *results, _ = openai_chat(messages, [], losses)["messages"]
    written = [call["id"] for call in reply["tool_calls"]]
    assert written == [result["tool_call_id"] for result in results]
    assert (len(set(written)), max(map(len, written)), written[2]) == (3, 40, ids[2])
    assert losses["call ids shortened to the length that OpenAI allows"] == 2
    assert messages == before


def test_tools_whose_names_differ_only_in_refused_characters_stay_apart():
    names = ["db.get", "db_get", "db/get", "a.b", "n" * 70, "n" * 71]
    tools = [{"function": {"name": name}} for name in names]
    chat = openai_chat([said("user", "Go"), *calling(dict(zip("abcdef", names, strict=True)))], tools, Counter())
    written = [call["function"]["name"] for call in chat["messages"][1]["tool_calls"]]
    assert written == [tool["function"]["name"] for tool in chat["tools"]]
    assert (len(set(written)), max(map(len, written)), written[1], written[3]) == (6, 64, "db_get", "a_b")


def test_an_id_that_is_used_again_names_the_tool_of_its_own_call():
    messages = [said("user", "Go"), *calling({"0": "look"}), *calling({"0": "book"}), said("assistant", "Done")]
    results = [message for message in trl_chat(messages, [], Counter())["messages"] if message["role"] == "tool"]
    assert [(result["name"], result["content"]) for result in results] == [("look", "from look"), ("book", "from book")]


def test_a_chat_that_ends_in_parallel_calls_ends_with_the_last_of_them():
    messages = trl_chat([said("user", "Go"), *calling({"a": "look", "b": "book"}, "Both.")], [], Counter())["messages"]
    assert [message["content"] for message in messages] == ["Go", "Both.", "from look", ""]


def test_system_and_user_messages_in_a_row_are_joined():
    messages = [said("system", "A"), said("system", "B"), said("user", "C"), said("user", "D"), said("assistant", "E")]
    assert [message["content"] for message in trl_chat(messages, [], Counter())["messages"]] == [
        "A\n\nB",
        "C\n\nD",
        "E",
    ]


def test_a_call_has_words_or_reasoning_unless_replies_stay_whole():
    messages = [said("user", "Go"), *calling({"a": "look"}, "One moment.", reasoning_content="Hm.")]
    fitted, whole = (trl_chat(messages, [], Counter(), whole_replies=keep)["messages"][1] for keep in (False, True))
    assert (fitted["content"], fitted["reasoning_content"]) == ("", "Hm.\n\nOne moment.")
    assert (whole["content"], whole["reasoning_content"]) == ("One moment.", "Hm.")
    assert fitted["tool_calls"][0]["function"]["arguments"] == {}
