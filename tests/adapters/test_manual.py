import re
from pathlib import Path

from support.environments import PINS


def test_the_manual_names_the_versions_that_are_tried():
    manual = (Path(__file__).parents[2] / "docs/recording.md").read_text()
    pins = [re.sub(r"(\[.*\])?(==|(?<=.)@)", " ", pin) for pins in PINS.values() for pin in pins.split()]
    assert [pin for pin in pins if pin not in manual and pin.split()[0] not in ("zod", "langchain-openai")] == []
