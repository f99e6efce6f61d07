"""Many varied trips for the scripted agent: two versions with faults planted among them, and a third that fixes some.

One fault raises no error and no signal, so only a reader or a judge finds it. In a quarter of the runs the researcher
gets the weather and never searches for the sights, and the answer recommends them all the same.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from otel_runtree.cli.demo_agent import AgentScript, Step, Tool

VERSIONS = ("1.0", "1.1")
FIXED_VERSION = "1.2"
"""It always searches for the sights, and books as reliably as the first version."""
BOOKING_FAILURES = {"1.0": 0.05, "1.1": 0.4, FIXED_VERSION: 0.05}
"""The planted regression: how often a call to `book_hotel` fails."""
LOOP_EVERY = 25
"""One run in this many has a loop, in both versions."""

# These are the shares of the runs that have each minor fault, that the user rates, and that poll for a booking.
_RARE, _RATED, _POLLED = 0.015, 0.25, 0.15
# A rating is bad this often if the run has a loop or a cut answer, and if it has neither.
_BAD_RATING_AFTER_FAULT, _BAD_RATING = 0.6, 0.05
# This share of the loops repeats one call, and the others alternate between two.
_REPEATING_LOOPS = 0.6
_BOOKING_TRIES = 3
_NIGHTS = range(2, 7)
_PLACES = {
    "Bergen": ("fjord views", "Bryggen Loft", "Nordnes House", "Fløyen Lodge"),
    "Kyoto": ("autumn leaves", "Gion Ryokan", "Kamo River Inn", "Arashiyama Rooms"),
    "Oaxaca": ("markets", "Casa Copal", "Hotel Jalatlaco", "Posada del Centro"),
    "Tbilisi": ("wine bars", "Sololaki Rooms", "Vera House", "Hotel Abano"),
    "Hobart": ("coastal walks", "Salamanca Inn", "Battery Point Cottage", "The Wharf"),
    "Marrakesh": ("gardens", "Riad Zitoun", "Dar Menara", "Riad Safran"),
    "Kraków": ("museums", "Hotel Kazimierz", "Wawel Rooms", "Planty House"),
    "Québec": ("old town walks", "Auberge du Port", "Maison Saint-Roch", "Le Petit Cap"),
}
_REQUESTS = (
    "Plan {nights} nights in {city} around {interest}, and book me a room.",
    "I have {nights} nights in {city} in {month}. I like {interest}. Find a hotel too.",
    "Book somewhere to stay in {city} for {nights} nights in {month}, close to the {interest}.",
)
_MONTHS = ("March", "May", "June", "September", "October")
_SKIES = ("Dry", "Showers", "Clear", "Windy")
_BOOKING_ERRORS = ("the booking service timed out", "the rate is no longer valid")


class Trip(NamedTuple):
    version: str
    script: AgentScript


class _Request(NamedTuple):
    city: str
    nights: int
    wording: str
    month: str

    @property
    def task(self) -> str:
        return self.wording.format(city=self.city, nights=self.nights, interest=_PLACES[self.city][0], month=self.month)


_REQUEST_PARTS: tuple[Sequence[Any], ...] = (list(_PLACES), _NIGHTS, _REQUESTS, _MONTHS)


def trips(count: int, rng: random.Random) -> Iterator[Trip]:
    """The first half of the trips have the first version, and the rest the second."""
    for number in range(count):
        version = VERSIONS[2 * number >= count]
        request = _Request(*map(rng.choice, _REQUEST_PARTS))
        yield Trip(version, _trip(rng, version, request, loops=number % LOOP_EVERY == LOOP_EVERY // 2))


def fixed_trip(task: str, rng: random.Random) -> AgentScript | None:
    """What the fixed version does with a task. None unless `trips` could have made it, as a script reads no others."""
    request = _requests_by_task().get(task)
    return request and replace(_trip(rng, FIXED_VERSION, request, loops=False), rating=None)


@cache
def _requests_by_task() -> dict[str, _Request]:
    return {request.task: request for request in map(_Request._make, product(*_REQUEST_PARTS))}


def _trip(rng: random.Random, version: str, request: _Request, *, loops: bool) -> AgentScript:
    city, nights, task = request.city, request.nights, request.task
    interest, *hotels = _PLACES[city]
    booking, hotel = _booking(rng, version, rng.sample(hotels, _BOOKING_TRIES), nights)
    steps = [Step("I need the facts before I book.", [_research(rng, version, city, interest, loops=loops)])]
    steps.append(Step("Now for a room.", [booking]))
    if hotel is None:
        return AgentScript("orchestrator", task, steps, failure=RuntimeError("no room could be booked"))
    answer = Step(f"You stay {nights} nights at {hotel}. Keep the first day for the {interest} of {city}.")
    if is_cut := rng.random() < _RARE:
        answer = replace(answer, words=answer.words[: len(answer.words) // 2], finish_reason="length")
    bad_share = _BAD_RATING_AFTER_FAULT if loops or is_cut else _BAD_RATING
    rating = float(rng.random() > bad_share) if rng.random() < _RATED else None
    return AgentScript("orchestrator", task, [*steps, answer], rating=rating)


def _research(rng: random.Random, version: str, city: str, interest: str, *, loops: bool) -> AgentScript:
    weather = Tool("get_weather", {"city": city}, f"{rng.choice(_SKIES)}, {rng.randint(6, 29)} °C.")
    sights = Tool("search_sights", {"query": f"{interest} in {city}"}, f"{rng.randint(3, 14)} places found.", 0.09)
    nothing = replace(sights, result="No results.")
    if version == FIXED_VERSION:
        steps = [Step("The sights come first.", [sights]), Step("Now the weather.", [weather])]
    elif not loops:
        steps = [Step("I will look it up.", rng.choice([[weather], [sights], [weather, sights], [weather, sights]]))]
    elif rng.random() < _REPEATING_LOOPS:
        steps = [Step("Let me search for that.", [nothing])] * rng.randint(3, 7)
    else:
        pair = [Step("What is there to see?", [nothing]), Step("It may be the weather.", [weather])]
        steps = pair * rng.randint(2, 4)
    if rng.random() < _RARE:
        steps.append(Step("Flights matter too.", [Tool("search_flights", {"to": city}, LookupError("no such tool"))]))
    return AgentScript("researcher", f"Find out about {interest} in {city}.", [*steps, Step(f"That is all on {city}.")])


def _booking(rng: random.Random, version: str, hotels: list[str], nights: int) -> tuple[AgentScript, str | None]:
    """The booker's script, and the hotel that it gets."""
    steps, task = [], f"Book {nights} nights, at {hotels[0]} if you can."
    for hotel in hotels:
        arguments: dict[str, str | int] = {"hotel": hotel, "nights": nights}
        if rng.random() < BOOKING_FAILURES[version]:
            failure = Tool("book_hotel", arguments, LookupError(rng.choice(_BOOKING_ERRORS)), 0.11)
            steps.append(Step(f"I will try {hotel}.", [failure]))
            continue
        reference = f"{hotel[:2].upper()}-{rng.randint(1000, 9999)}"
        steps.append(Step(f"I will try {hotel}.", [Tool("book_hotel", arguments, f"Booked, {reference}.", 0.11)]))
        # Polling repeats a call, but its result changes in the end, so it must give no loop signal.
        states = ["pending"] * rng.randint(1, 3) + ["confirmed"] if rng.random() < _POLLED else []
        steps += [
            Step("Is it confirmed?", [Tool("check_booking", {"reference": reference}, state)]) for state in states
        ]
        return AgentScript("booker", task, [*steps, Step(f"{hotel} is booked, reference {reference}.")]), hotel
    return AgentScript("booker", task, [*steps, Step("None of the three hotels could be booked.")]), None
