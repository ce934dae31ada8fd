"""Waits for the plan, and offers a room on a branch of its own."""

import sys
import time

import gitstate

NIGHTLY_RATES = {"Lyon": 90, "Ghent": 105}

with gitstate.connect(sys.argv[1]) as store:
    while "three_agents" not in store:
        time.sleep(0.1)
    run = store.open("three_agents")
    # after={} starts at the beginning, so it does not matter whether the plan is there already.
    with run.watch(after={}, branch="main", path="outputs/plan", timeout=60) as plans:
        base = next(plans)

    plan = base.get("outputs/plan")
    rate = NIGHTLY_RATES[plan["city"]]
    run.commit(
        base,
        "find hotel",
        branch="hotel",
        agent="hotel",
        reads=["outputs/plan"],
        set={"outputs/hotel": {"city": plan["city"], "rate": rate}, "cost": rate * plan["nights"]},
        append={"notes": f"{plan['nights']} nights in {plan['city']}"},
        calls=[{"name": "nightly rate", "request": plan["city"], "response": rate}],
    )
