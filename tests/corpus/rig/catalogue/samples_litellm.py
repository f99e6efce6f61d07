"""After LiteLLM's guides to fallbacks and function calling, with its own `otel` callback."""

import asyncio
import json
import os

os.environ.update(LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="true", USE_OTEL_LITELLM_REQUEST_SPAN="true")

import litellm
from long_run_tracing import instrument

span = instrument("native", "litellm")
litellm.callbacks = ["otel"]
PARAMETERS = {"type": "object", "properties": {"lift": {"type": "string"}}, "required": ["lift"]}
TOOLS = [
    {"type": "function", "function": {"name": "lift_status", "description": "Check a lift.", "parameters": PARAMETERS}}
]


async def main():
    models = {"primary": "openai/gpt-4.1", "spare": "anthropic/claude-sonnet-4-6"}
    router = litellm.Router(
        model_list=[{"model_name": name, "litellm_params": {"model": model}} for name, model in models.items()],
        fallbacks=[{"primary": ["spare"]}],
        num_retries=0,
        disable_cooldowns=True,
    )
    messages = [
        {"role": "system", "content": "You inform skiers."},
        {"role": "user", "content": "Is the glacier gondola going this morning?"},
    ]
    with span("piste question"):
        while (reply := (await router.acompletion("primary", messages, tools=TOOLS)).choices[0].message).tool_calls:
            messages.append(reply)
            for call in reply.tool_calls:
                result = json.dumps({"state": "wind hold", "gust_kmh": 84, "review": "11:30"})
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "name": call.function.name, "content": result}
                )
        await asyncio.sleep(2)  # LiteLLM writes its spans in the background.
    print(reply.content)


asyncio.run(main())
