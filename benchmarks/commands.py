"""Recording a command, against running it bare and under two other recorders: `python -m benchmarks.commands`.

The agent makes 300 calls with the OpenAI SDK to an instant local model, and each adds 1 KB to its prompt. The other
recorders are installed from PyPI into a temporary environment, or taken from the one that --peers names. The agent
runs on that environment's Python in every case, so gitstate is not in it.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.report import Row, print_table

PEERS = ("timefork==0.3.3", "reeltime==1.0.0", "openai", "httpx")
TURNS = 300

AGENT = """\
import time
began = time.time()
import json, os, random, sys

if sys.argv[2] == "sdk":
    import openai
    create = openai.OpenAI().chat.completions.create
    ask = lambda messages: create(model="m", messages=messages).choices[0].message.content
else:
    import httpx
    client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], headers={"authorization": "Bearer made-up-key-4b1d"})
    post = lambda messages: client.post("/chat/completions", json={"model": "m", "messages": messages})
    ask = lambda messages: post(messages).json()["choices"][0]["message"]["content"]

chance = random.Random(1)
words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(5000)]
texts = [" ".join(chance.choices(words, k=200))[:1024] for _ in range(int(sys.argv[1]))]
messages, start = [], time.perf_counter()
for text in texts:
    messages.append({"role": "user", "content": text})
    messages.append({"role": "assistant", "content": ask(messages)})
seconds = time.perf_counter() - start
with open("timing.json", "w") as file:
    json.dump({"began": began, "seconds": seconds}, file)
"""


class Model(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        turn = len(json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"])
        choice = {"index": 0, "message": {"role": "assistant", "content": f"Noted {turn}."}, "finish_reason": "stop"}
        usage = {"prompt_tokens": turn * 128, "completion_tokens": 3}
        body = json.dumps({"object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Measure(NamedTuple):
    turn_ms: float
    start_seconds: float
    disk_mb: float
    memory_mb: float
    """Of the largest process: the recorder's, or the agent's."""


def measure(prefix: list[str], python: str, folder: Path, origin: str, client: str = "sdk") -> Measure:
    folder.mkdir(exist_ok=True)
    (folder / "agent.py").write_text(AGENT)
    # Every recorder's upstream is the local model, whichever vendor it takes a request for.
    upstreams = [f"TIMEFORK_UPSTREAM_{name}" for name in ("OPENAI", "ANTHROPIC", "GEMINI", "DEFAULT")]
    environ = dict.fromkeys([*upstreams, "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], origin)
    environ |= {"OPENAI_BASE_URL": f"{origin}/v1", "OPENAI_API_KEY": "made-up-key-4b1d", "HOME": str(folder)}
    environ["PATH"] = os.environ["PATH"]
    command, launched = [*prefix, python, "agent.py", str(TURNS), client], time.time()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read().decode()}")
    timing = json.loads((folder / "timing.json").read_text())
    stored = sum(path.stat().st_size for path in folder.glob(".*/**/*") if path.is_file())
    memory = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Measure(timing["seconds"] / TURNS * 1000, timing["began"] - launched, stored / 1e6, memory)


def install_peers(folder: Path) -> Path:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PEERS], check=True)
    return folder


def rows(scratch: Path, peers: Path, origin: str, runs: int) -> Iterator[Row]:
    python, gitstate = str(peers / "bin/python"), [sys.executable, "-m", "gitstate"]
    prefixes = {
        "bare": [],
        "gitstate": [*gitstate, "record", "--id", "r", "--"],
        "replay": [*gitstate, "replay", "r", "--"],
        "timefork": [str(peers / "bin/timefork"), "record", "--"],
        "reeltime": [str(peers / "bin/tape"), "run"],
        "bare httpx": [],
        "gitstate httpx": [*gitstate, "record", "--"],
    }
    measures: dict[str, list[Measure]] = {name: [] for name in prefixes}
    for run in range(runs):
        for name, prefix in prefixes.items():
            folder = scratch / f"{'gitstate' if name == 'replay' else name}-{run}"
            measures[name].append(measure(prefix, python, folder, origin, "httpx" if "httpx" in name else "sdk"))
    found = {name: Measure(*map(median, zip(*each, strict=True))) for name, each in measures.items()}
    ours = found["gitstate"]
    yield Row("a recorded turn, against a bare one", ours.turn_ms, found["bare"].turn_ms, "ms", at_most=2.5)
    yield Row("the same, by httpx with no SDK", found["gitstate httpx"].turn_ms, found["bare httpx"].turn_ms, "ms")
    yield Row("a replayed turn, against a bare one", found["replay"].turn_ms, found["bare"].turn_ms, "ms")
    yield Row("the store", ours.disk_mb, unit="MB", at_most=1.5)
    yield Row("peak memory", ours.memory_mb, unit="MB", at_most=150)
    yield Row("until the command starts", ours.start_seconds, unit="s", at_most=0.5)
    for name in ("timefork", "reeltime"):
        yield Row(f"a recorded turn, against {name}", ours.turn_ms, found[name].turn_ms, "ms", at_most=1)
        yield Row(f"the store, against {name}", ours.disk_mb, found[name].disk_mb, "MB", at_most=1)
        yield Row(f"peak memory, against {name}", ours.memory_mb, found[name].memory_mb, "MB")
        yield Row(f"until the command starts, against {name}", ours.start_seconds, found[name].start_seconds, "s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2, help="how many runs each median is taken from")
    parser.add_argument("--peers", type=Path, help=f"a virtual environment that has {', '.join(PEERS)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        peers = options.peers.absolute() if options.peers else install_peers(Path(scratch, "peers"))
        origin = f"http://127.0.0.1:{server.server_port}"
        return int(not print_table("Recording a command", rows(Path(scratch), peers, origin, options.runs)))


if __name__ == "__main__":
    sys.exit(main())
