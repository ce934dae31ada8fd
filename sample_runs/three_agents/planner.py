"""Sets the task, waits until both other agents have made an offer, and merges their branches."""

import sys

import gitstate

with gitstate.connect(sys.argv[1]) as store:
    run = store.create(
        "three_agents",
        {"goal": "A weekend away for under 400 EUR", "outputs": {}, "notes": [], "cost": 0},
        rules={"notes": "append", "cost": "sum"},
    )
    plan = {"city": "Lyon", "nights": 2}
    with run.watch(path="cost", timeout=60) as offers:
        planned = run.commit(run.head(), "plan", set={"outputs/plan": plan}, agent="planner", reads=["goal"])
        waiting_for = {"hotel", "train"}
        for offer in offers:
            print(f"planner: {offer.step.agent} offers {offer.get('cost')} EUR", flush=True)
            waiting_for.discard(offer.branch)
            if not waiting_for:
                break

    # The order given here decides the result, whoever finished first. If the plan had changed under either
    # agent, on_stale would refuse the merge.
    trip = run.merge(["hotel", "train"], base=planned, on_stale="fail", agent="planner")
    print(f"planner: {trip.get('cost')} EUR in all: {'; '.join(trip.get('notes'))}")
