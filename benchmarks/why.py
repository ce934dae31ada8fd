"""How often `why` names a planted fault, and for how many model calls: `python -m benchmarks.why`.

Each case records a run in which the fault strikes, and then asks `gitstate.why`, which is told nothing but the check.
The default is a sample of each kind of case. --scale multiplies it, and --only picks parts. timefork is installed
from PyPI into a temporary environment, or taken from the one that --peers names.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import gitstate
from benchmarks.commands import install_peers
from benchmarks.faults import flows
from benchmarks.faults.world import SPOILT, Fault, World, serving
from benchmarks.report import Row, print_table
from gitstate._commands.options import Options
from gitstate._commands.running import record

AGENT = [sys.executable, "-SI", str(Path(__file__).with_name("faults") / "agent.py")]
RECURRENCES = (0.0, 0.25, 0.5)
PARTS = ("chains", "like", "shapes", "long", "no-culprit", "peer")


class Case(NamedTuple):
    shape: str
    steps: int
    kind: str
    shows: bool
    recurs: float
    like: int = 0


class Result(NamedTuple):
    case: Case
    is_right: bool
    calls: int
    confidence: float = 0.0
    names_a_step: bool = True


def cases(count: int, shape: str, steps: int, like: int = 0, first: int = 0) -> Iterator[Case]:
    """Any twelve in a row hold every combination once. Any two differ in how often the fault recurs."""
    for number in range(first, first + count):
        kind, shows = ("model", "tool")[number // 2 % 2], number % 2 == 0
        yield Case(shape, steps, kind, shows, RECURRENCES[number % 3], like)


class Bench:
    def __init__(self, world: World, folder: Path, seed: int) -> None:
        self._world, self._folder, self._random = world, folder, random.Random(seed)
        self._numbers = itertools.count()
        self._places: dict[int, list[int]] = {}
        os.environ.update(OPENAI_BASE_URL=f"{world.url}/v1", OPENAI_API_KEY="made-up", GITSTATE_MODEL="stand-in")

    def plant(self, case: Case) -> Fault:
        """Each place takes its turn as the culprit, in a random order."""
        size = case.steps // 2 if case.shape == "loop" else case.steps
        places = self._places.setdefault(size, [])
        places += [] if places else self._random.sample(range(size), size)
        step = places.pop()
        kind = "model" if case.shape == "fan-out" and step == size - 2 else case.kind  # the step that gathers
        self._world.fault = Fault(step, kind, case.shows, random=random.Random(self._random.random()))
        return self._world.fault

    def ours(self, case: Case, *, is_flaky: bool = False) -> Result:
        """With `is_flaky`, the recorded run fails for a reason outside it, which is gone afterwards."""
        fault, folder = self.plant(case), self._folder / str(next(self._numbers))
        with gitstate.Store(folder / "store") as store:
            fault.chance = 0
            like = [self._record(case, store, f"good-{n}", folder) for n in range(case.like)]
            fault.chance = 0 if is_flaky else 1
            run = self._record(case, store, "bad", folder)
            fault.chance, fault.calls = case.recurs, 0
            if case.shape == "loop":
                options = {"check_command": f"! grep -q {SPOILT} part-*", "run_tools": "all", "files": folder / "bad"}
                found = gitstate.why(self._loop(case), run, like=like, **options)
            else:
                verdicts = iter([False] if is_flaky else [])
                found = gitstate.why(
                    flows.chain if case.shape == "chain" else flows.fan_out,
                    run,
                    lambda last: next(verdicts, last.get("outputs/is_sound")),
                    like=like,
                    deps=lambda step: fault.outcome("tool", step, ""),
                )
            assert found.calls == fault.calls
            if is_flaky or case.recurs == 1:
                is_right = found.verdict == ("not_reproduced" if is_flaky else "always_fails")
            elif case.shape == "loop":
                is_right = found.step == f"{'model' if fault.kind == 'model' else 'save'}#{fault.step + 1}"
            else:
                is_right = found.snapshot is not None and run.at(found.snapshot).step.args["number"] == fault.step
        if not is_right:
            probes = " ".join(f"{probe.step}:{probe.outcome}" for probe in found.tried)
            print(f"Missed step {fault.step} of {case}: {found.verdict} {found.step}, after {probes}", file=sys.stderr)
        return Result(case, is_right, found.calls, found.confidence, found.snapshot is not None)

    def peers(self, case: Case, program: Path, draws: int) -> Result:
        """It takes commands without files, and cannot run a tool afresh: so chains with a bad answer."""
        fault, folder = self.plant(case), self._folder / str(next(self._numbers))
        folder.mkdir()
        environ = {name: os.environ[name] for name in ("PATH", "OPENAI_BASE_URL", "OPENAI_API_KEY")}
        environ |= {"HOME": str(folder), "COLUMNS": "200"}
        # Its upstream is the stand-in, whichever vendor it takes a request for.
        environ |= {f"TIMEFORK_UPSTREAM_{to}": self._world.url for to in ("OPENAI", "ANTHROPIC", "GEMINI", "DEFAULT")}

        def timefork(*words: str) -> str:
            command = [str(program), *words, "--", *AGENT, "chain", str(case.steps)]
            done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
            return done.stdout + done.stderr

        timefork("record")
        assert fault.calls == case.steps, "timefork did not record the agent"
        fault.chance, fault.calls = case.recurs, 0
        named = re.search(r"step (\d+) is the step that broke it", timefork("bisect", "last", "-r", str(draws)))
        return Result(case, named is not None and int(named[1]) == fault.step, fault.calls)

    def _loop(self, case: Case) -> list[str]:
        return [*AGENT, "loop", str(case.steps // 2), self._world.url]

    def _record(self, case: Case, store: gitstate.Store, name: str, folder: Path) -> gitstate.Run:
        fault = self._world.fault
        if case.shape == "loop":
            (folder / name).mkdir(parents=True)
            return record(store, name, self._loop(case), Options(folder=str(folder / name), files=True, quiet=True)).run
        # In a case of a bad result, one step in four is a tool, so that being one gives nothing away.
        tools = list(range(fault.step % 4, case.steps, 4)) if fault.kind == "tool" else []
        state = {"goal": "begin", "variables": {"steps": case.steps, "tools": tools}}
        flow = flows.chain if case.shape == "chain" else flows.fan_out
        return flow.start(store, name, state, deps=lambda step: fault.outcome("tool", step, ""))


def right(results: Sequence[Result]) -> float:
    return 100 * mean(result.is_right for result in results)


def calls(results: Sequence[Result]) -> float:
    return mean(result.calls for result in results)


def described(title: str, results: Sequence[Result], at_most: float | None = None) -> Iterator[Row]:
    yield Row(f"{title}: right, of {len(results)}", right(results), unit="%")
    yield Row(f"{title}: model calls", calls(results), at_most=at_most)


def rows(bench: Bench, parts: Sequence[str], scale: float, peer: Path | None) -> Iterator[Row]:
    everything: list[Result] = []

    def measured(count: int, shape: str, steps: int, like: int = 0) -> list[Result]:
        results = list(map(bench.ours, cases(max(1, round(count * scale)), shape, steps, like, len(everything))))
        everything.extend(results)
        return results

    for part, title, like, target in (("chains", "", 0, 72), ("like", ", 3 passing runs", 3, 36)):
        if part in parts:
            results = measured(24, "chain", 12, like)
            yield from described(f"12-step chains{title}", results, target)
            for shows, which in ((True, "in a label"), (False, "in prose")):
                if some := [result for result in results if result.case.shows is shows]:
                    yield Row(f"12-step chains{title}, fault {which}: model calls", calls(some))
    for part, steps, count in (("shapes", 12, 6), ("long", 100, 1)):
        for shape in ("chain", "loop", "fan-out")[steps == 12 :] if part in parts else ():
            yield from described(f"{steps}-step {shape}s", measured(count, shape, steps))
    if everything:
        named = [result for result in everything if result.names_a_step]
        yield Row(f"all {len(everything)} cases: right", right(everything), unit="%", at_least=95)
        stated = 100 * mean(result.confidence for result in named)
        # Two standard errors of slack, since a small sample cannot show more.
        slack = 2 * (stated * (100 - stated) / len(named)) ** 0.5
        yield Row("named steps: mean stated confidence", stated, unit="%")
        yield Row("named steps: right", right(named), unit="%", at_least=round(stated - slack, 1))
    if "no-culprit" in parts:
        some = [case for shape in ("chain", "fan-out") for case in cases(max(1, round(2 * scale)), shape, 12)]
        results = [bench.ours(case._replace(recurs=1)) for case in some]
        yield from described("runs that always fail", results)
        flaky = [bench.ours(case, is_flaky=True) for case in some]
        yield from described("runs that do not fail again", flaky)
        yield Row("runs with no culprit: steps named", sum(each.names_a_step for each in results + flaky), at_most=0)
    for recurs in RECURRENCES[::2] if peer else ():
        some = [case._replace(kind="model", recurs=recurs) for case in cases(max(1, round(2 * scale)), "chain", 12)]
        ours = list(map(bench.ours, some))
        for draws in (1, 4) if recurs else (1,):
            theirs = [bench.peers(case, peer, draws) for case in some]
            title = f"beside timefork -r {draws}, {len(some)} chains, recurring {recurs:.0%}"
            yield Row(f"{title}: right, ours", right(ours), unit="%")
            yield Row(f"{title}: right, timefork", right(theirs), unit="%")
            yield Row(f"{title}: model calls", calls(ours), calls(theirs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", type=Path, help="an environment that has timefork")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, serving() as world, contextlib.chdir(temporary):
        peers = given.peers or Path(temporary, "peers")
        if "peer" in given.only and not given.peers:
            install_peers(peers)
        peer = peers / "bin/timefork" if "peer" in given.only else None
        bench = Bench(world, Path(temporary), given.seed)
        return int(not print_table("Finding a planted fault", rows(bench, given.only, given.scale, peer)))


if __name__ == "__main__":
    sys.exit(main())
