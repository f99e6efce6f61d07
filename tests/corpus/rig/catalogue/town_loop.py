"""Hand-written loops on the providers' own clients: town_loop.py footfall|clock"""

import re
import sqlite3
import sys

import anthropic
from workflows_tracing import instrument

ANALYST = "You analyse the market's footfall. To query visits(day, people), reply with one sql block."
PANEL = {
    "treasurer": "You speak for the town's budget. Be brief.",
    "conservator": "You speak for the town's historic fabric. Be brief.",
    "chair": "You chair the panel. Give the clerk its recommendation.",
}


def footfall():
    """The model acts by writing SQL, whose output returns to it as a message."""
    span, client = instrument("anthropic-openinference"), anthropic.Anthropic()
    database, messages = sqlite3.connect(":memory:"), []
    database.execute("CREATE TABLE visits (day, people)")
    database.executemany(
        "INSERT INTO visits VALUES (?, ?)", [("Wed", 1210), ("Wed", 1390), ("Sat", 3420), ("Sat", 3180)]
    )

    def reply_to(text):
        messages.append({"role": "user", "content": text})
        with client.messages.stream(
            model="claude-sonnet-4-6", max_tokens=800, system=ANALYST, messages=messages
        ) as out:
            reply = "".join(out.text_stream)
        messages.append({"role": "assistant", "content": reply})
        return reply

    def execute(query):
        try:
            return f"Query result:\n{database.execute(query).fetchall()}"
        except sqlite3.Error as error:
            return f"Query failed: {error}"

    with span("footfall chat"):
        for words in ("Which market day is busier on average?", "And the quietest single day we've had?"):
            reply = reply_to(words)
            while block := re.search(r"```sql\n(.*?)```", reply, re.DOTALL):
                reply = reply_to(execute(block[1]))


def clock():
    """Three agents speak in turn on a shared transcript, and the thread is then named."""
    from langfuse import Langfuse, observe
    from langfuse.openai import OpenAI
    from long_run_tracing import SINK

    langfuse, client = Langfuse(public_key="unused", secret_key="unused", base_url=SINK), OpenAI()

    def complete(model, system, messages):
        messages = [{"role": "system", "content": system}, *messages]
        return client.chat.completions.create(model=model, messages=messages).choices[0].message.content

    @observe()
    def panel_thread(question):
        messages = [{"role": "user", "content": question}]
        for name, brief in PANEL.items():
            with langfuse.start_as_current_observation(name=name, as_type="agent"):
                messages.append({"role": "assistant", "name": name, "content": complete("gpt-4.1", brief, messages)})
        title = complete("gpt-4.1-mini", "Write a subject line for this thread.", messages[:1])
        langfuse.update_current_span(metadata={"title": title})
        return messages[-1]["content"]

    print(panel_thread("The town hall clock has stopped again. Overhaul it or fit an electric movement?"))
    langfuse.flush()


{"footfall": footfall, "clock": clock}[sys.argv[1]]()
