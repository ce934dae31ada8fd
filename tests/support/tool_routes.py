"""The least that can stand at $GITSTATE_RECORDER, for testing the adapters apart from a run."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ToolRoutes:
    """Lets every tool run and keeps its outcome. After `rewind`, it answers from those and stops any other call."""

    def __init__(self):
        self.begun, self.ended, self.reports, self.parents = [], {}, [], []
        self.report_reply, self._left = {}, None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.routes = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/secret"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def rewind(self):
        self._left = dict(sorted(self.ended.items()))

    def reported(self, key):
        values = [report[key] for report in self.reports if key in report]
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, route, body, parent):
        with self._lock:
            if route == "/secret/tools/begin":
                return self._begin(body)
            if route == "/secret/tools/end":
                self.ended[body.pop("id")] = body
            elif route == "/secret/adapters":
                self.reports.append(body)
                return self.report_reply
            else:
                self.parents.append(parent)
            return {}

    def _begin(self, call):
        if self._left is None:
            self.begun.append(call)
            return {"action": "run", "id": len(self.begun) - 1}
        for number in self._left:
            if all(self.begun[number][key] == call[key] for key in ("name", "arguments")):
                outcome = self._left.pop(number)
                return {"action": "raise" if "error" in outcome else "return", **outcome}
        return {"action": "stop", "message": f"{call['name']} has no record"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        data = json.dumps(self.server.routes.answer(self.path, body, self.headers["gitstate-parent"])).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
