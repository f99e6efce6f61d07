"""The schema that a tool's own span records."""

import pytest

from otel_runtree.dialects.parameters import own_definition

PROPERTIES = {"city": {"type": "string"}, "type": {"enum": ["rain", "wind"]}}
SCHEMA = {"type": "object", "properties": PROPERTIES}


@pytest.mark.parametrize(
    ("recorded", "schema"),
    [
        (SCHEMA, SCHEMA),
        (PROPERTIES, SCHEMA),
        ({"city": "Lisbon"}, None),
        ({"type": "rain"}, None),
        ({"options": {"locale": "de-DE"}}, None),
    ],
)
def test_a_calls_arguments_are_not_taken_for_the_schema(recorded, schema):
    assert own_definition("weather", "The forecast.", recorded).parameters == schema
