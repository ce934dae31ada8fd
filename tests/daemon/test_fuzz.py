"""Schemathesis on the OpenAPI document. GITSTATE_SOAK_ROUNDS sets how many requests each route gets."""

import os

import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from support.daemon import Daemon

ROUNDS = int(os.environ.get("GITSTATE_SOAK_ROUNDS", 5))
REAL = {"base": "main", "revision": "main", "branch": "side", "into": "main", "branches": ["side"], "step": "fuzz"}
REAL |= {"old": "v1", "new": "side", "a": "main", "b": "side", "b_run": "fuzz", "path": "notes", "cursor": None}


def aim(case, at_real_names):
    """Left to chance, every request would be for a run that does not exist."""
    parts = [part for part in (case.path_parameters, case.query, case.body) if isinstance(part, dict)]
    for part in parts:
        part.update({name: REAL[name] for name in part.keys() & REAL.keys() if at_real_names})
        if case.path.endswith("/watch") and part is not case.path_parameters:
            part["timeout"] = 0
    if "run" in case.path_parameters:
        case.path_parameters["run"] = "fuzz"


def test_no_request_gets_a_server_error_or_an_undocumented_answer(tmp_path):
    with Daemon(tmp_path, "--port", 0) as daemon:
        run = daemon.connect().create("fuzz", {"notes": [], "n": 0}, rules={"notes": "append"})
        run.commit("main", "work", branch="side", append={"notes": 1}, calls=[{"name": "tool"}])
        document = daemon.http().get("/openapi.json").json()
        succeeded = set()
        for found in schemathesis.openapi.from_dict(document).get_all_operations():
            operation = found.ok()
            cases = operation.as_strategy()
            # Invalid requests are slow to generate, and a route without arguments has none.
            if ROUNDS > 5 and operation.label not in ("GET /v1", "GET /v1/runs"):
                cases |= operation.as_strategy(schemathesis.GenerationMode.NEGATIVE)

            @settings(max_examples=ROUNDS, phases=[Phase.generate])
            @given(cases, st.sampled_from([True, True, False]))
            def fuzz(case, at_real_names):
                aim(case, at_real_names)
                response = case.call(base_url=daemon.url, headers={"Authorization": f"Bearer {daemon.token}"})
                checks = [not_a_server_error, status_code_conformance]
                case.validate_response(response, checks + [response_schema_conformance] * ("/watch" not in case.path))
                if response.status_code < 300:
                    succeeded.add(case.operation.label)

            fuzz()
        assert len(succeeded) >= 18
        assert (daemon.stop(), daemon.log) == (0, "")
