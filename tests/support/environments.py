"""An environment for each agent framework, with no gitstate in it. They are built on first use, and kept in a cache."""

import fcntl
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# The versions that docs/recording.md says were tried.
PINS = {
    "langgraph": "langchain==1.7.1 langgraph==1.3.6 langchain-openai==1.8.11 deepagents==0.7.32",
    "openai_agents": "openai-agents==0.28.0",
    "pydantic_ai": "pydantic-ai-slim[openai]==2.82.0",
    "adk": "google-adk==2.17.1 litellm==1.114.2",
    "smolagents": "smolagents[openai]==1.26.0",
    "crewai": "crewai==1.15.44",
    "sdks": "openai==3.76.1 anthropic==2.25.0 google-genai==3.12.0 mcp==2.4.1",
    "node": "ai@6.0.347 @ai-sdk/openai@3.0.141 zod@4.6.7",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gitstate" / "frameworks"
# Nothing may report home, fetch a price list or look for cloud credentials.
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@functools.cache
def environment(name):
    """The folder of a virtual environment, or for Node the one that holds `node_modules`."""
    folder, pins = CACHE / name, PINS[name].split()
    stamp, wanted = folder / ".built", json.dumps([sys.version, pins])
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for command in _commands(name, pins):
                subprocess.run(command, cwd=folder, check=True)
            stamp.write_text(wanted)
    return folder


def _commands(name, pins):
    if name == "node":
        return [["npm", "install", "--prefix", ".", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", *pins]]
    uv = [sys.executable, "-m", "uv", "--quiet"]
    return [[*uv, "venv", "--python", sys.executable, "."], [*uv, "pip", "install", "--python", "bin/python", *pins]]
