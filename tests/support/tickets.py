"""A workflow that refunds tickets and, as a program, a web app that starts and answers its runs.

The file `ledger` in the working folder stands for the outside world. `python tickets.py FD` serves on that socket.
"""

import http.server
import json
import os
import socket
import sys
import time

import gitstate


def write_down(line):
    with open("ledger", "a") as ledger:
        ledger.write(line + "\n")


def pay(ticket):
    time.sleep(0.02)
    write_down(f"paid {ticket}")
    time.sleep(0.02)
    return f"receipt {ticket}"


@gitstate.step
def look_up(ctx):
    ctx.set("outputs/order", ctx.call("look_up", lambda: time.sleep(0.02) or "order"))


@gitstate.step
def refund(ctx):
    if ctx.get("kind") == "failing":
        write_down(f"tried {ctx.get('goal')}")
        raise ValueError("The order is unknown.")
    ctx.set("outputs/receipt", ctx.call("pay", pay, ctx.get("goal"), effect=True))


@gitstate.step
def tell(ctx, who):
    time.sleep(0.02)
    ctx.append("outputs/told", who)


@gitstate.workflow(rules={"outputs/told": "append"})
def ticket(flow):
    flow.run(look_up)
    timeout = {"ignored": 0.5, "raced": 0.1}.get(flow.get("kind"))
    if flow.wait("approval", ask=flow.get("goal"), timeout=timeout, default=False, into="outputs/approved"):
        flow.sleep(0.05)
        flow.run(refund)
    flow.parallel(tell.bind(who) for who in ("customer", "accounts"))


class Routes(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        _, verb, name, argument = self.path.split("/")
        try:
            if verb == "start":
                ticket.start(store, name, {"goal": name, "kind": argument})
            elif verb == "approve":
                question, _, click = argument.partition("-")
                store.open(name).send("approval", True, to=question, agent="staff", request_id=click)
            elif verb == "cancel":
                store.open(name).cancel(argument, agent="staff")
            answer = [wait.id for wait in store.open(name).waits() if wait.id]
        except gitstate.GitStateError as error:
            answer = error.code
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    store = gitstate.Store(os.environ["GITSTATE_STORE"])
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Routes, bind_and_activate=False)
    server.socket = socket.socket(fileno=int(sys.argv[1]))
    server.serve_forever()
