"""A support agent that picks its own tools, and must wait for a person's approval before it refunds."""

from typing import Literal

from pydantic import BaseModel

import gitstate

MAX_TURNS = 4
ORDERS = {"A-1042": {"item": "kettle", "paid": 39, "currency": "EUR", "status": "delivered"}}

ROLE = "You are a shop's support agent."
TOOLS = {
    "find_order": "look up the customer's order",
    "refund": "pay the customer back for a damaged item",
    "reply": "answer a question that is not about an order",
}


class Action(BaseModel):
    tool: Literal["find_order", "refund", "reply"]
    order: str = ""


class Approval(BaseModel):
    approved: bool
    note: str = ""


def find_order(order):
    return ORDERS.get(order)


def pay_back(order, amount, key):
    """Stands in for a payment service, which would use `key` to ignore a repeated request."""
    return {"refund": f"R-{key[:8]}", "order": order, "amount": amount}


@gitstate.step(reads=["goal", "outputs/case", "variables/orders"], writes=[], returns=Action, retries=1)
def choose(ctx):
    # The prompt is context: it is built anew from the state each turn, and never stored in it. The model that
    # recorded this sample has no native tool calls (`tools=`), so it chooses from a list, in JSON.
    offered = ["refund" if ctx.get("variables/orders", {}) else "find_order", "reply"]
    lines = [
        f"Customer: {ctx.get('goal')}",
        *ctx.get("outputs/case", []),
        "Your tools:",
        *(f"- {name}: {TOOLS[name]}" for name in offered),
        'Choose one. Answer only with JSON: {"tool": "...", "order": "..."}',
    ]
    return ctx.llm("\n".join(lines), system=ROLE, returns=Action, max_tokens=40).value


@gitstate.step(reads=[], writes=["outputs/case", "variables/orders"])
def look_up(ctx, action):
    order = ctx.call("find_order", find_order, action.order)
    result = f"There is no order {action.order}."
    if order:
        ctx.set(("variables", "orders", action.order), order)
        result = "Found the order: one {item}, {status}, {paid} {currency} paid.".format(**order)
    ctx.append("outputs/case", result)


@gitstate.step(reads=["variables/orders"], writes=["outputs/case", "outputs/receipt", "decisions"])
def refund(ctx, action, approval):
    ctx.decide(f"refund {action.order}", approval.approved, why=approval.note or "a person's answer")
    result = "The refund was declined."
    if approval.approved:
        order = ctx.get(("variables", "orders", action.order))
        # effect=True: a resume, a fork or a replay uses the record of this call or stops. None of them pays again.
        receipt = ctx.call("pay_back", pay_back, action.order, order["paid"], ctx.key("refund"), effect=True)
        ctx.set("outputs/receipt", receipt)
        result = "Refunded {paid} {currency}.".format(**order)
    ctx.append("outputs/case", result)


@gitstate.step(reads=["goal", "outputs/case"], writes=["outputs/reply"])
def reply(ctx):
    done = " ".join(ctx.get("outputs/case", []))
    prompt = f"A customer wrote: {ctx.get('goal')}\nWhat we did: {done}\n\nTell the customer so, in two kind sentences."
    ctx.set("outputs/reply", ctx.llm(prompt, system=ROLE, max_tokens=80).text)


@gitstate.workflow
def support(flow):
    for _ in range(MAX_TURNS):
        action = flow.run(choose)
        order = flow.get(("variables", "orders", action.order), None)
        if action.tool == "reply":
            break
        if action.tool == "find_order" or order is None:
            flow.run(look_up, action)
            continue
        # The process ends here. Days later, `gitstate send` and `gitstate resume` carry on from this line.
        approval = flow.wait("approval", ask={"refund": action.order, **order}, returns=Approval)
        flow.run(refund, action, approval)
        break
    flow.run(reply)
