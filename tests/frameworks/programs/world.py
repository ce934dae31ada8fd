"""The tools that every Python agent here is given. Each notes in $TOOL_LOG that it really ran."""

import dataclasses
import datetime
import os
import sys

MODE = sys.argv[1] if len(sys.argv) > 1 else ""
PROMPT = os.environ.get("PROMPT", "Plan a day in Paris.")


@dataclasses.dataclass
class Forecast:
    city: str
    sky: str
    day: datetime.date
    range: tuple


class SoldOut(Exception):
    def __init__(self, seats):
        super().__init__(f"only {seats} seats are left")
        self.seats = seats


def ran(name):
    with open(os.environ["TOOL_LOG"], "a") as log:
        log.write(f"{name}\n")
    if os.environ.get("LEAVE_FILES"):
        with open(f"{name}.txt", "a") as file:
            file.write("ran\n")


def forecast(city):
    ran("weather")
    return Forecast(city, os.environ.get("SKY", "sunny"), datetime.date(2030, 5, 17), (12, 19.5))


def reserve(seats):
    ran("book")
    raise SoldOut(seats - 1)


def define(term):
    ran("lookup")
    return {"term": term, "meaning": "a museum", "closed": ["Tuesday"]}


def send(to):
    ran("send_email")
    return f"sent to {to}"
