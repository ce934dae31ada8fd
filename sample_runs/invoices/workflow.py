"""Check invoices side by side, and merge what was found by declared rules. Needs no model."""

import gitstate


@gitstate.step(reads=["variables/invoices"], writes=["outputs"])
def check(ctx, number):
    invoice = ctx.get(("variables", "invoices", number))
    owed = sum(line["count"] * line["price"] for line in invoice["lines"])
    # Every branch starts from the same snapshot and writes the same paths. The workflow's rules combine them.
    ctx.set("outputs/owed", owed)
    ctx.append("outputs/suppliers", invoice["supplier"])
    if invoice["total"] != owed:
        ctx.append("outputs/errors", f"{number} asks for {invoice['total']}, but its lines add up to {owed}.")


@gitstate.step(reads=["outputs"], writes=["outputs/summary", "decisions"])
def conclude(ctx):
    errors, suppliers = ctx.get("outputs/errors", []), ctx.get("outputs/suppliers")
    ctx.decide("pay", not errors, why=" ".join(errors) or "every invoice adds up")
    ctx.set("outputs/summary", " ".join([f"We owe {ctx.get('outputs/owed')} to {len(suppliers)} suppliers.", *errors]))


@gitstate.workflow(rules={"outputs/owed": "sum", "outputs/suppliers": "union", "outputs/errors": "append"})
def audit(flow):
    flow.parallel(check.bind(number) for number in flow.get("variables/invoices"))
    flow.run(conclude)
