"""The words and tools of one long story, a puppet theatre's tour, which every long_run_*.py agent plays."""

import time

from pydantic import BaseModel

MANAGER = "You manage the tour of a puppet theatre. Have halls surveyed before you recommend one."
SURVEYOR = "You survey one hall from its drawings."
DELEGATE = "Have the surveyor check one hall."
FIRST = "Can our marionette stage go up at the Corn Exchange or the Tithe Barn?"
SECOND = "Good, get us a van for 14 June and send me the tour sheet."


class TourSheet(BaseModel):
    """The sheet that the company takes on the road."""

    venue: str
    van: str
    remark: str


def hall_plan(hall: str) -> str:
    """Read the measurements of a hall from its drawings."""
    time.sleep(0.3)
    if hall != "corn-exchange":
        raise OSError("drawing TB-7 is corrupt in the archive")
    return "clear height 5.8 m, loading door 2.4 m wide"


def hire_van(day: str, seats: int) -> str:
    """Reserve a van."""
    return "V-208 held, keys at the depot from 07:30"


def road_closures(town: str) -> str:
    """List the planned road closures in a town, one on each line."""
    return ""
