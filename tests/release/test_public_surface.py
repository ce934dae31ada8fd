"""What is public stays public: a line of public_surface.txt may be added, and never changed or removed.

To record an addition: python tests/release/test_public_surface.py > tests/release/public_surface.txt
"""

import ast
import asyncio
import dataclasses
import functools
import inspect
import pkgutil
import re
import textwrap
import typing
from pathlib import Path

import click

import gitstate
import gitstate.integrations
import gitstate_daemon
from gitstate._cli.main import cli
from gitstate._client.run import RemoteRun
from gitstate._client.snapshot import RemoteSnapshot
from gitstate._client.store import RemoteStore
from gitstate._experiments.choosing import AgentOptions
from gitstate._recording.chat.request import Options
from gitstate._store.watch import Watch
from gitstate.integrations import langgraph, pytest_plugin
from gitstate_daemon.app import make_app
from gitstate_daemon.mcp_server import make_server
from gitstate_daemon.service import Service


def function_lines(name, function):
    """One line for each parameter, so that adding one changes no line."""
    yield f"{name}()" + " async" * inspect.iscoroutinefunction(function)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for index, parameter in enumerate(parameters, 1):
        place = {parameter.KEYWORD_ONLY: "keyword", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, index)
        default = "..." if type(parameter.default) is object else repr(parameter.default)
        yield f"{name}({parameter.name}) {place}" + ("" if parameter.default is parameter.empty else f" = {default}")


def literal_words(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [word for part in typing.get_args(hint) for word in literal_words(part)]


def assigned_attributes(kind):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__))))
    targets = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [node.attr for node in targets if ast.unparse(node.value) == "self" and node.attr[0] != "_"]


def class_lines(name, kind):
    if kind is gitstate.GitStateError:
        yield from (f"{name}.{attribute}" for attribute in assigned_attributes(kind))
    if issubclass(kind, Exception):
        bases = " ".join(base.__name__ for base in kind.__bases__)
        yield f"{name} raises as {bases} {getattr(kind, 'code', '')}".strip()
        return
    yield f"{name} class"
    if kind in (gitstate.Store, langgraph.GitStateSaver):  # the others are made by gitstate
        yield from function_lines(name, kind.__init__)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"{name}.{field}" for field in fields)
    for field, hint in typing.get_type_hints(kind).items() if fields else ():
        yield from (f"{name}.{field} may be {word!r}" for word in literal_words(hint))
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("gitstate")):
        if "__init__" in vars(owner) and not fields:
            yield from (f"{name}.{attribute}" for attribute in assigned_attributes(owner))
        for member, value in vars(owner).items():
            if member.startswith("_") or member in fields:
                continue
            if isinstance(value, property | functools.cached_property) or not callable(value):
                yield f"{name}.{member}"
            elif not (kind is langgraph.GitStateSaver and hasattr(kind.__base__, member)):  # LangGraph's interface
                yield from function_lines(f"{name}.{member}", value)


def python_lines():
    for module in (gitstate, langgraph):
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if inspect.isclass(value):
                yield from class_lines(name, value)
            else:
                yield from function_lines(name, value) if callable(value) else [name]
    for kind in (Watch, RemoteStore, RemoteRun, RemoteSnapshot):  # returned, but not exported
        yield from class_lines(kind.__name__, kind)
    yield from (f"gitstate.Context.llm({option}) keyword" for option in Options.__annotations__)
    for function in ("why", "evaluate"):
        yield from (f"gitstate.{function}({option}) keyword" for option in AgentOptions.__annotations__)
    yield from (f"pytest fixture {name}" for name in pytest_plugin.__all__)
    yield from function_lines("pytest fixture assert_replays", pytest_plugin.assert_replays.__wrapped__(None))


def variable_lines():
    packages = (Path(package.__file__).parent for package in (gitstate, gitstate_daemon))
    sources = (file.read_text() for package in packages for file in package.rglob("*.py"))
    return {f"variable {name}" for source in sources for name in re.findall(r'"(GITSTATE_[A-Z_]+)"', source)}


def command_lines(name, command):
    yield name
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield from (f"{name} argument {n} {'required' if p.required else 'optional'}" for n, p in enumerate(arguments, 1))
    yield from (f"{name} {flag}" for p in command.params if p not in arguments for flag in p.opts + p.secondary_opts)
    for parameter in (p for p in command.params if p not in arguments and isinstance(p.type, click.Choice)):
        yield from (f"{name} {parameter.opts[0]} {choice}" for choice in parameter.type.choices)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from command_lines(f"{name} {inner}", command.get_command(context, inner))


def http_lines():
    document = make_app(Service(Path("unused"))).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}"
            asked = (parameter for parameter in operation.get("parameters", ()) if parameter["in"] != "path")
            yield from (f"{method.upper()} {path} {parameter['in']} {parameter['name']}" for parameter in asked)
    for name, schema in document["components"]["schemas"].items():
        yield from (f"HTTP {name}.{field}" for field in schema.get("properties", ()))


def mcp_lines():
    for tool in asyncio.run(make_server(gitstate.Store("unused"), "agent").list_tools()):
        yield f"MCP {tool.name}"
        yield from (f"MCP {tool.name} {argument}" for argument in tool.input_schema["properties"])


def surface():
    return sorted({*python_lines(), *command_lines("$ gitstate", cli), *http_lines(), *mcp_lines(), *variable_lines()})


def test_the_public_surface_is_the_recorded_one():
    recorded = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())
    now = set(surface())
    assert sorted(recorded - now) == [], "these were public, and programs may rely on them"
    assert sorted(now - recorded) == [], "make these private, or record them"


def test_no_module_is_public_by_accident():
    def public(package):
        return {module.name for module in pkgutil.iter_modules(package.__path__) if module.name[0] != "_"}

    assert (public(gitstate), public(langgraph)) == ({"integrations"}, set())
    assert public(gitstate.integrations) == {"langgraph", "pytest_plugin"}


def test_type_checkers_see_the_names_that_are_exported():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(gitstate))) if isinstance(node, ast.ImportFrom)]
    assert sorted(alias.asname for node in imports for alias in node.names) == gitstate.__all__


if __name__ == "__main__":
    print("\n".join(surface()))
