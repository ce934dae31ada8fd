"""Python runs this at start-up. It watches for imports of frameworks, then runs the `sitecustomize` that it hides.

Any Python may find this file, so its syntax is that of 2.7. No adapter is loaded until a watched module is.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_gitstate_adapters"
# A watched module, and the function in the package above that is called with it.
_WATCHED = {
    "agents.handoffs": "frameworks.openai_agents:install_handoffs",
    "agents.tool": "frameworks.openai_agents:install",
    "aiohttp.client": "network:watch_aiohttp",
    "crewai.tools.base_tool": "frameworks.crewai:install",
    "google.adk.tools.base_tool": "frameworks.adk:install",
    "http.client": "network:watch_http_client",
    "httpx": "network:watch_httpx",
    "httpx2": "network:watch_httpx",
    "langchain_core.output_parsers.openai_tools": "frameworks.langchain:install_parsers",
    "langchain_core.tools": "frameworks.langchain:install",
    "langchain_core.tools.base": "frameworks.langchain:install",
    "langgraph.prebuilt.tool_node": "frameworks.langchain:install_tool_node",
    "mcp.client.stdio": "environment:pass_to_mcp_servers",
    "pydantic_ai": "frameworks.pydantic_ai:install",
    "smolagents": "frameworks.smolagents:install",
}


def _install(module, name):
    # type: (object, str) -> None
    import importlib.machinery
    import importlib.util

    if _PACKAGE not in sys.modules:
        spec = importlib.machinery.ModuleSpec(_PACKAGE, None, is_package=True)
        spec.submodule_search_locations = [os.path.dirname(_FOLDER)]
        sys.modules.setdefault(_PACKAGE, importlib.util.module_from_spec(spec))
    importlib.import_module(_PACKAGE + ".patching").install(module, _WATCHED[name])


class _Loader:
    """Stands in for a watched module's loader until the module runs, so that nothing of it is seen afterwards."""

    def __init__(self, spec):  # type: ignore[no-untyped-def]
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name):  # type: ignore[no-untyped-def]
        return getattr(self._loader, name)

    def exec_module(self, module):  # type: ignore[no-untyped-def]
        if self._spec.loader is self:
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _install(module, self._spec.name)


class _Finder:
    """Lets the other finders find a watched module, and wraps the loader that they chose."""

    def __init__(self):
        # type: () -> None
        self._finding = set()  # type: set[str]

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        # Another import hook may ask every finder in turn, this one included.
        if name not in _WATCHED or name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[no-untyped-call,assignment]
                    return spec
            return None
        finally:
            self._finding.discard(name)


def _start():
    # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    if sys.version_info >= (3, 7) and os.environ.get("GITSTATE_RECORDER"):
        sys.meta_path.insert(0, _Finder())
        for name in _WATCHED:
            if name in sys.modules:  # a .pth file imported it
                _install(sys.modules[name], name)
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _start()
