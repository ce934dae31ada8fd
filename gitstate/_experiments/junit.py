"""An evaluation as JUnit XML, which CI services show as tests."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree import ElementTree

if TYPE_CHECKING:
    from gitstate._experiments.evaluation import EvalCase

_ELEMENTS = {"broken": "failure", "error": "error", "fails": "skipped"}
_FACTS = {"broken": "It passed when it was recorded, and fails now.", "fails": "It failed before too."}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(cases: Sequence[EvalCase]) -> str:
    counts = Counter(case.outcome for case in cases)
    totals = {"tests": len(cases), "failures": counts["broken"], "errors": counts["error"], "skipped": counts["fails"]}
    attributes = {name: str(count) for name, count in totals.items()}
    attributes |= {"name": "gitstate eval", "time": f"{sum(case.seconds for case in cases):.3f}"}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for case in cases:
        named = {"classname": "gitstate.eval", "name": _text(case.run), "time": f"{case.seconds:.3f}"}
        test = ElementTree.SubElement(suite, "testcase", named)
        parting = [f"It first does otherwise at {case.step}."] if case.step else []
        if element := _ELEMENTS.get(case.outcome):
            message = _text(" ".join([_FACTS.get(case.outcome, ""), *parting, case.reason]).strip())
            ElementTree.SubElement(test, element, {"message": message}).text = message
        fixed = ["It failed when it was recorded, and passes now.", *parting] if case.outcome == "fixed" else []
        if said := [*fixed, *case.notes]:
            ElementTree.SubElement(test, "system-out").text = _text("\n".join(said))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _text(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
