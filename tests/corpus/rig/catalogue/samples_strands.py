"""After Strands' guide to multi-modal prompts, on Bedrock: the user sends a picture, and a tool returns another."""

import base64
import os

from strands import Agent, tool
from strands.models import BedrockModel
from strands.telemetry import StrandsTelemetry

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PICTURE = {"image": {"format": "png", "source": {"bytes": base64.b64decode(PNG)}}}


@tool
def reference_plate(genus: str) -> dict:
    """Get the handbook's plate of a fossil."""
    return {"status": "success", "content": [{"text": "Plate 22: forked ribs, Toarcian shale"}, PICTURE]}


StrandsTelemetry().setup_otlp_exporter()
model = BedrockModel(model_id="anthropic.claude-sonnet-4-6", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
agent = Agent(
    model, name="fossil_desk", system_prompt="You identify fossils.", tools=[reference_plate], callback_handler=None
)
print(agent([{"text": "I split this out of a beach pebble, what is it?"}, PICTURE]))
