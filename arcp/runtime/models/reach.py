"""What a request makes the provider do besides running its one model."""

import re
from collections.abc import Collection, Iterator

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.runtime.models.shapes import Object, object_of, objects_of, text_of

_OTHER_MODELS = "lets the provider run a model that the lease was not asked about"
_OTHER_SERVER = "changes the server or the account that the operator's route names"
_REFUSED = {
    **dict.fromkeys(
        (
            "models",
            "fallback",
            "fallbacks",
            "fallback_models",
            "default_fallbacks",
            "context_window_fallbacks",
            "context_window_fallback_dict",
            "content_policy_fallbacks",
            "model_list",
            "preset",
            "deployment_id",
            "engine",
            "model_id",
            "router_settings_override",
            "user_config",
        ),
        _OTHER_MODELS,
    ),
    **dict.fromkeys(
        ("api_base", "base_url", "api_key", "custom_llm_provider", "extra_headers", "headers"),
        _OTHER_SERVER,
    ),
    "background": "makes the provider work on after it answers, so its cost is never known",
}
# LiteLLM takes a cloud's endpoint and credentials from fields like these.
_SERVER_FIELD = re.compile(
    r"(aws|azure|vertex|vertex_ai)_.*|litellm_(params|credential_name)|.*_(api_key|api_base|host)"
)
_HOSTED_BY_FIELD = {
    "web_search_options": "web_search",
    "search_parameters": "web_search",
    "enable_search": "web_search",
    "data_sources": "data_sources",
    "mcp_servers": "mcp",
    "container": "code_execution",
    "moderation": "moderation",
    "multi_agent": "multi_agent",
    "prompt": "prompt",  # A stored prompt brings tools of its own.
}
# The gateway decides by these fields, so the provider must read the same ones.
_DECISIVE = frozenset(
    {
        *_REFUSED,
        *_HOSTED_BY_FIELD,
        *("model", "stream", "stream_options", "service_tier", "speed", "n", "best_of"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"),
        *("messages", "input", "tools", "plugins", "extra_body"),
    }
)
_DECISIVE_IN_TOOL = frozenset({"type", "model", "tools", "execution", "environment"})

_RUN_BY_CLIENT = frozenset(
    {
        *("function", "custom", "namespace", "apply_patch", "local_shell", "computer_use"),
        *("bash", "text_editor", "memory", "wait"),
        *("computer", "computer_toolset", "browser_toolset"),
    }
)
_SAME_TOOL = {"mcp_toolset": "mcp", "web": "web_search"}
_VERSION = re.compile(r"(_preview)?(_\d{8}|_\d{4}_\d\d_\d\d)?\Z")
_TOOL_NAME = re.compile(r"[\w$][\w.:$-]{0,63}", re.ASCII)
_MOST_HOSTED = 32


def refuse_detours(model: str, fields: Object) -> None:
    """Raise `PermissionDenied` for what would go round the lease or the budget."""
    if "," in model or "@preset/" in model.lower():
        raise PermissionDenied(f"the model {model!r} stands for other models; name a single one")
    _refuse_other_case(fields, _DECISIVE)
    for name, value in fields.items():
        if value and (effect := _effect_of(name)):
            raise _denied(name, effect)
    # A proxy lays these over the request's own fields.
    for name in object_of(fields.get("extra_body")):
        if name.casefold() in _DECISIVE or _effect_of(name):
            raise _denied(f"extra_body.{name}", "may replace what the gateway has checked")
    if object_of(object_of(fields.get("providerOptions")).get("gateway")).get("models"):
        raise _denied("providerOptions.gateway.models", _OTHER_MODELS)


def hosted_tools(model: str, fields: Object, inline: list[Object]) -> list[str]:
    """The tools that the provider would run. `inline` are those defined among the messages."""
    names = [name for field, name in _HOSTED_BY_FIELD.items() if _is_on(fields.get(field))]
    if ":online" in model.lower():
        names.append("web_search")
    for plugin in objects_of(fields.get("plugins")):
        _refuse_second_model(model, plugin)
        names.append(_plain_name(plugin.get("id")))
    names.extend(_hosted(model, objects_of(fields.get("tools")) + inline))
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_HOSTED:
        raise InvalidRequest(f"a request can have at most {_MOST_HOSTED} kinds of hosted tools")
    return distinct


def _is_on(setting: object) -> bool:
    """An empty object turns a tool on with its defaults."""
    return setting not in (None, False, [], {"enabled": False}, {"mode": "off"})


def _hosted(model: str, tools: list[Object]) -> Iterator[str]:
    """A kind that is not known counts as hosted, since providers keep adding them."""
    for tool in tools:
        _refuse_other_case(tool, _DECISIVE_IN_TOOL)
        kind = tool.get("type")
        if kind == "function" or (kind is None and ("name" in tool or "function" in tool)):
            continue
        # Google's tools have no type, and are named by their only field.
        for name in map(_plain_name, tool if kind is None else [kind]):
            if not _is_run_by_client(name, tool):
                _refuse_second_model(model, tool)
                yield name
        yield from _hosted(model, objects_of(tool.get("tools")))


def _is_run_by_client(name: str, tool: Object) -> bool:
    if name == "shell":
        return object_of(tool.get("environment")).get("type") in (None, "local")
    if name in ("tool_search", "video_read"):
        return tool.get("execution") == "client"
    return name in _RUN_BY_CLIENT


def _plain_name(kind: object) -> str:
    if not _TOOL_NAME.fullmatch(text_of(kind)):
        raise InvalidRequest('a tool\'s type must be a short name, like "function"')
    name = _VERSION.sub("", text_of(kind), count=1)
    return _SAME_TOOL.get(name, name)


def _refuse_second_model(model: str, tool: Object) -> None:
    for settings in (tool, *objects_of(list(tool.values()))):
        for name, value in settings.items():
            if name.casefold().endswith(("model", "models")) and value and value != model:
                raise PermissionDenied(
                    f"a hosted tool's field {name!r:.80} names a second model, which the gateway "
                    "can neither check nor charge; remove it, or call that model yourself"
                )


def _refuse_other_case(fields: Object, decisive: Collection[str]) -> None:
    """Servers that are written in Go read a field in any case."""
    for name in fields:
        if name not in decisive and name.casefold() in decisive:
            raise PermissionDenied(
                f"some servers read the field {name!r} as {name.casefold()!r}, which the "
                "gateway checks; write it in lower case"
            )


def _effect_of(name: str) -> str | None:
    return _REFUSED.get(name) or (_OTHER_SERVER if _SERVER_FIELD.fullmatch(name[:80]) else None)


def _denied(field: str, effect: str) -> PermissionDenied:
    return PermissionDenied(f"the field {field!r:.80} {effect}; remove it from the request")
