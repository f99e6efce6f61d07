"""Situations on Google ADK and the Gemini API. Usage: google_adk_cases.py CASE native|spans|openinference|genai

`native` sends content in log records, `spans` puts it on spans, and `genai` adds OpenInference's Gemini instrumentor.
"""

import asyncio
import os
import sys

CASE, TELEMETRY = sys.argv[1:]
if TELEMETRY == "native":
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
elif TELEMETRY == "spans":
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"

from google import genai  # noqa: E402
from google.adk.agents import LlmAgent, LoopAgent, SequentialAgent  # noqa: E402
from google.adk.agents.run_config import RunConfig, StreamingMode  # noqa: E402
from google.adk.apps.app import App, EventsCompactionConfig  # noqa: E402
from google.adk.code_executors import BuiltInCodeExecutor  # noqa: E402
from google.adk.models import Gemini, LlmResponse  # noqa: E402
from google.adk.planners import PlanReActPlanner  # noqa: E402
from google.adk.runners import InMemoryRunner  # noqa: E402
from google.adk.telemetry.setup import maybe_set_otel_providers  # noqa: E402
from google.adk.tools import exit_loop, load_memory  # noqa: E402
from google.genai import types  # noqa: E402
from opentelemetry import trace  # noqa: E402

MODEL, URL, USER = "gemini-2.5-flash", os.environ["GOOGLE_GEMINI_BASE_URL"], "member-71"

maybe_set_otel_providers()
if TELEMETRY == "openinference":
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    GoogleADKInstrumentor().instrument()
elif TELEMETRY == "genai":
    from openinference.instrumentation.google_genai import GoogleGenAIInstrumentor

    GoogleGenAIInstrumentor().instrument()
tracer = trace.get_tracer("app")


def agent(name, instruction, **options):
    return LlmAgent(name=name, model=Gemini(model=MODEL, base_url=URL), instruction=instruction, **options)


async def talk(runner, *turns, stream=False):
    """Say each turn in one new session, and return that session as it then stands."""
    owner = {"app_name": runner.app_name, "user_id": USER}
    session = await runner.session_service.create_session(**owner)
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    for turn in turns:
        message = types.UserContent(turn)
        async for event in runner.run_async(
            user_id=USER, session_id=session.id, new_message=message, run_config=config
        ):
            if event.is_final_response() and event.content:
                print(event.author, [part.text for part in event.content.parts])
    return await runner.session_service.get_session(**owner, session_id=session.id)


async def summarising():
    def hive_weight(hive: str) -> dict:
        """Read the scale under a hive."""
        return {"reading": "31.4 kg, down 2.2 since last month"}

    keeper = agent("apiary_guide", "You advise beekeepers. Be brief.", tools=[hive_weight])
    compaction = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
    runner = InMemoryRunner(app=App(name="apiary", root_agent=keeper, events_compaction_config=compaction))
    with tracer.start_as_current_span("apiary chat"):
        await talk(
            runner, "How heavy is the orchard hive?", "Should I give syrup or fondant?", "When do I check it again?"
        )


async def planner():
    def find_rooms(building: str) -> list[str]:
        """List a building's free rehearsal rooms."""
        return ["Loft B, upright piano, 18:00-21:00"] if building == "annex" else []

    def hold_room(room: str) -> str:
        """Hold a room for a day."""
        return "Hold H-2290 placed"

    clerk = agent("room_clerk", "You book rehearsal rooms.", tools=[find_rooms, hold_room], planner=PlanReActPlanner())
    await talk(InMemoryRunner(clerk, app_name="rehearsals"), "Our quartet needs somewhere to practise on Thursday.")


async def reflection():
    drafter = agent("drafter", "You draft museum labels.", output_key="label")
    critic = agent(
        "critic",
        "You review museum labels. Call exit_loop if this one is good: {label}",
        tools=[exit_loop],
        output_key="review",
    )
    reviser = agent("reviser", "You revise museum labels. Label: {label} Review: {review}", output_key="label")
    loop = LoopAgent(name="polish", sub_agents=[critic, reviser], max_iterations=3)
    studio = SequentialAgent(name="label_studio", sub_agents=[drafter, loop])
    await talk(InMemoryRunner(studio, app_name="labels"), "Write a label for our brass astrolabe.", stream=True)


async def memory():
    barista = agent("roastery_guide", "You recommend coffee. Look up past chats when needed.", tools=[load_memory])
    runner = InMemoryRunner(barista, app_name="roastery")
    await runner.memory_service.add_session_to_memory(await talk(runner, "I brew with a moka pot and hate sour cups."))
    await talk(runner, "Which beans suit my kit?")


async def guardrail():
    client = genai.Client(api_key="unused", http_options={"base_url": URL})

    async def screen(callback_context, llm_request):
        text = llm_request.contents[-1].parts[0].text
        if not text:
            return None
        config = {"system_instruction": "You screen pharmacy questions. Reply ALLOW or BLOCK, with a reason."}
        verdict = await client.aio.models.generate_content(model=MODEL, contents=text, config=config)
        if verdict.text.startswith("BLOCK"):
            return LlmResponse(content=types.ModelContent("Only a pharmacist can advise on changing a dose."))
        return None

    def refill_status(number: str) -> dict:
        """Look up a prescription refill."""
        return {"state": "bagged, shelf C4"}

    desk = agent("refill_desk", "You track refills.", tools=[refill_status], before_model_callback=screen)
    with tracer.start_as_current_span("pharmacy chat"):
        await talk(InMemoryRunner(desk, app_name="pharmacy"), "Can I double my tablets?", "Then is refill 8841 ready?")


async def server_code():
    analyst = agent("pond_calculator", "You work out volumes with code.", code_executor=BuiltInCodeExecutor())
    await talk(InMemoryRunner(analyst, app_name="ponds"), "How much water fills a round pond 3 m across, 0.8 m deep?")


CASES = (summarising, planner, reflection, memory, guardrail, server_code)
asyncio.run({case.__name__: case for case in CASES}[CASE]())
