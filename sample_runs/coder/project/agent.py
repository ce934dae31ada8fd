"""A tiny coding agent, with no gitstate in it. It asks a model for each function in tasks.txt, then tests them."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def ask(prompt):
    body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "max_tokens": 80}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def first_function(answer):
    """The code in an answer, without the prose and the fences around it."""
    found = re.search(r"^def .*(\n( .*)?)*", answer, re.MULTILINE)
    return found[0].rstrip() if found else "# The model wrote no function."


def main():
    functions = []
    for task in Path("tasks.txt").read_text().splitlines():
        functions.append(first_function(ask(f"Write a Python function {task} Give only the code.")))
        Path("dates.py").write_text("\n\n\n".join(functions) + "\n")
    return subprocess.run([sys.executable, "-B", "check.py"]).returncode


if __name__ == "__main__":
    sys.exit(main())
