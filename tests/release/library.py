"""The Python names, reached only as a user reaches them."""

import asyncio
import dataclasses
import importlib
import inspect
import re
import types
import typing
from inspect import Parameter

import msgspec

import arcp
import arcp.testing

MODULES = ["arcp", "arcp.events", "arcp.jwt", "arcp.litellm", "arcp.sync", "arcp.testing"]
PROTOCOLS = re.compile(r"__(a?enter|a?exit|a?iter|a?next|await)__")


class Written(str):
    """A default that a signature shows without quotes."""

    def __repr__(self):
        return str(self)


def read():
    exported = {}
    for module in map(importlib.import_module, MODULES):
        exported |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    classes = {value: name for name, value in exported.items() if inspect.isclass(value)}
    made = asyncio.run(asyncio.wait_for(_made_for_the_user(), 60))
    samples = _made_by_the_user()

    found = {}
    for name, value in exported.items():
        if name in made:
            found[name] = ["class"]  # Its constructor is not for users.
        elif inspect.isclass(value):
            bases = [f"subclass of {classes[one]}" for one in value.__mro__[1:] if one in classes]
            found[name] = ["class", _signature(value), *bases]
            found |= _members(name, value, samples.get(value))
        elif inspect.isfunction(value):
            found[name] = [_signature(value)]
        elif isinstance(value, types.UnionType):
            found[name] = [f"includes {classes[one]}" for one in typing.get_args(value)]
        elif type(value) in classes:
            found[name] = [f"instance of {classes[type(value)]}"]
        else:
            found[name] = [type(value).__name__]
    for name, instance in made.items():
        found |= _members(name, type(instance), instance)
    return found


def _made_by_the_user():
    """An instance of each class whose constructor sets attributes, by its class."""
    instances = [
        arcp.ARCPError("why"),
        arcp.testing.Harness(),
        arcp.testing.Proxy("ws://127.0.0.1:0/arcp"),
    ]
    with arcp.testing.SyncHarness() as harness:
        return {type(one): one for one in [*instances, harness]}


async def _made_for_the_user():
    """An instance of each class that users are handed, by its name or by how they get it."""
    made = {}
    runtime = arcp.testing.sample_runtime()
    lease = {"agent.delegate": ["echo", "echo@*"]}

    @runtime.agent
    async def looks(input, ctx):
        made["arcp.Context"] = ctx
        made["arcp.Context.fs"] = ctx.fs
        made["arcp.Context.delegate()"] = child = await ctx.delegate("echo", 1)
        await child.result()

    @runtime.agent
    def looks_blocking(input, ctx):
        made["arcp.sync.Context"] = ctx
        made["arcp.sync.Context.fs"] = ctx.fs
        made["arcp.sync.Context.delegate()"] = child = ctx.delegate("echo", 1)
        child.result()

    def use_blocking():
        with (
            arcp.sync.serve(arcp.testing.sample_runtime()) as server,
            arcp.sync.connect(server.url) as session,
        ):
            made["arcp.sync.Server"] = server
            made["arcp.sync.Session"] = session
            made["arcp.sync.Job"] = job = session.submit("echo", 1)
            job.result()

    async with runtime.serve(port=0) as server:
        made["arcp.Runtime.serve()"] = server
        made["arcp.connect()"] = connecting = arcp.connect(server.url)
        async with connecting as session:
            made["arcp.Session"] = session
            made["arcp.Job"] = job = await session.submit("looks", lease=lease)
            await job.result()
            await session.invoke("looks_blocking", lease=lease)
    await asyncio.to_thread(use_blocking)
    made["arcp.Runtime.asgi()"] = runtime.asgi()
    return made


def _members(prefix, cls, instance):
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] == "arcp":
            names |= {*vars(base), *inspect.get_annotations(base)}
    names |= set(getattr(instance, "__dict__", ()))
    found = {}
    for name in names:
        if PROTOCOLS.fullmatch(name):
            found[f"{prefix}.{name}"] = ["method"]  # Only Python itself calls these.
        elif name == "__call__" or not name.startswith("_"):
            found[f"{prefix}.{name}"] = _member(cls, name)
    return found


def _member(cls, name):
    value = getattr(cls, name, None)
    if inspect.ismethod(value):
        return [_signature(value)]
    if inspect.isfunction(value):
        is_static = isinstance(inspect.getattr_static(cls, name), staticmethod)
        return [_signature(value if is_static else types.MethodType(value, cls))]
    if isinstance(value, str | bool) and not dataclasses.is_dataclass(cls):
        return ["attribute", f"equals {value!r}"]
    return ["attribute"]  # To its reader, a property and a field are the same.


def _signature(function):
    factories = _default_factories(function)
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if options := _unpacked_options(parameter):
            parameters += options
            continue
        default = factories[parameter.name]() if parameter.name in factories else parameter.default
        if inspect.isclass(default) and default is not Parameter.empty:
            default = Written(default.__name__)
        parameters.append(Parameter(parameter.name, parameter.kind, default=default))
    keyword = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{keyword} {inspect.Signature(parameters)}"


def _default_factories(cls):
    if dataclasses.is_dataclass(cls):
        fields = dataclasses.fields(cls)
    elif inspect.isclass(cls) and issubclass(cls, msgspec.Struct):
        fields = msgspec.structs.fields(cls)
    else:
        return {}
    return {one.name: one.default_factory for one in fields if callable(one.default_factory)}


def _unpacked_options(parameter):
    """The keywords that `**options: Unpack[SomeTypedDict]` stands for."""
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return []
    (options,) = typing.get_args(parameter.annotation)
    return [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if name in options.__required_keys__ else Written("..."),
        )
        for name in options.__annotations__
    ]
