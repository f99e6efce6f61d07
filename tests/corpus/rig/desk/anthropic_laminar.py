"""A streaming loop over the Anthropic SDK, with Laminar's instrumentation and its `observe` decorator."""

import desk_loop
from lmnr import Instruments, Laminar, observe

Laminar.initialize(
    project_api_key="unused",
    base_url="http://127.0.0.1",
    http_port=4318,
    force_http=True,
    instruments={Instruments.ANTHROPIC},
)


@observe(session_id="ticket-5521", user_id="cus_5521")
def handle_ticket():
    desk_loop.run(
        desk_loop.Anthropic(),
        agent=lambda name: observe(name=name),
        tool=lambda name: observe(name=name, span_type="TOOL"),
    )


handle_ticket()
Laminar.shutdown()
