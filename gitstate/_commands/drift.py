"""Running one command several times, to see which steps vary."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from gitstate._analysis.results import Drift
from gitstate._analysis.variation import variation
from gitstate._commands.options import Options, Outcome
from gitstate._commands.running import record
from gitstate._commands.streams import whole_input
from gitstate._store.store import Store


def drift(store: Store, command: Sequence[str], times: int, options: Options, warn: Callable[[str], None]) -> Drift:
    """The first run is an ordinary recording. Later ones ask the model afresh, and reuse its tools' results."""
    series, outcomes, errors = secrets.token_hex(3), list[Outcome](), dict[str, str]()
    options = replace(
        options,
        fresh=True,
        quiet=True,
        in_scratch=True,
        stdin=whole_input() if options.stdin is None else options.stdin,
    )
    for name in (f"drift-{series}-{number}" for number in range(1, times + 1)):
        outcome = record(store, name, command, options, source=outcomes[0].head if outcomes else None)
        for notice in outcome.notices:
            if not any(notice in earlier.notices for earlier in outcomes):
                warn(notice)
        if outcome.interrupted:
            raise KeyboardInterrupt
        if outcome.error:
            errors[name] = f"{outcome.error.message} {outcome.error.hint}"
        elif outcome.exit_code:
            said = outcome.stderr.strip().rpartition("\n")[2]
            errors[name] = f"The command exited with {outcome.exit_code}. {said}".strip()
        outcomes.append(outcome)
    return variation([outcome.run for outcome in outcomes], errors)
