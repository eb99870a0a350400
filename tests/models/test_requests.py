"""What the gateway makes of a request's body."""

import json

import pytest

from arcp import InvalidRequest, PermissionDenied
from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, endpoint_of
from arcp.runtime.models.requests import read

HI = {"role": "user", "content": "hi"}


def request(endpoint=CHAT, **fields):
    return read(endpoint, json.dumps({"model": "m", **fields}).encode())


def test_only_the_four_paths_are_endpoints():
    assert endpoint_of("/v1/chat/completions").upstream_path == "/chat/completions"
    assert endpoint_of("/v1/messages").upstream_path == "/v1/messages"
    for path in ("/v1/files", "/v1/responses/resp_1", "/v1/messages/batches", "/responses"):
        assert endpoint_of(path) is None


MALFORMED = {
    "it is empty": b" ",
    "not JSON": b'{"model": "m"',
    "(?i)not JSON.*UTF-8": b'{"model": "\xff"}',
    "out of range": b'{"model": "m", "temperature": 1e999}',
    "a JSON object, not a list": b"[]",
    "128 levels": b'{"model": "m", "x": %s}' % (b"[" * 200 + b"]" * 200),
    "flatten it": b"[" * 100_000,
    "commas and brackets": b'{"model": "m", "x": [%s0]}' % (b"[]," * 600_000),
    "256 fields": json.dumps(dict.fromkeys(range(300))).encode(),
    "names no model": b"{}",
}


@pytest.mark.parametrize("problem", MALFORMED)
def test_a_malformed_body_is_refused(problem):
    with pytest.raises(InvalidRequest, match=problem):
        read(CHAT, MALFORMED[problem])


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"model": ["m"]}, '"model" must be text, not a list'),
        ({"model": "m" * 5000}, "at most 256 characters, and this has 5,000$"),
        ({"model": "m\nx"}, "control character"),
        ({"model": "m "}, "a space at one end"),
        ({"model": "cheap/../dear"}, "cannot have"),
        ({"stream": "true"}, '"stream" must be true or false, not text'),
        ({"stream": True, "stream_options": []}, '"stream_options" must be an object'),
        ({"max_tokens": "9"}, '"max_tokens" must be a number, not text'),
        ({"max_tokens": True}, '"max_tokens" must be a number'),
        ({"max_completion_tokens": -1}, "whole number from 0"),
        ({"max_tokens": 1.5}, "whole number"),
        ({"n": 0}, "from 1 to 128"),
        ({"n": 10**400}, "from 1 to 128"),
        ({"best_of": "9"}, '"best_of" must be a number'),
        ({"tools": {"type": "web_search"}}, '"tools" must be a list'),
        ({"tools": [{"type": "a/../b"}]}, "a short name"),
        ({"tools": [{"type": ["mcp"]}]}, "a short name"),
        ({"tools": [{"type": f"t{n}"} for n in range(33)]}, "at most 32 kinds"),
        ({"service_tier": {}}, '"service_tier" must be text'),
    ],
)
def test_a_field_of_the_wrong_kind_is_named(fields, problem):
    with pytest.raises(InvalidRequest, match=problem):
        request(**fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"models": ["dear"]},
        {"fallbacks": "default"},
        {"context_window_fallbacks": [{"m": ["dear"]}]},
        {"providerOptions": {"gateway": {"models": ["dear"]}}},
        {"model": "m,dear"},
        {"model": "m@preset/dear"},
        {"extra_body": {"model": "dear"}},
        {"api_base": "http://127.0.0.1:1"},
        {"api_key": "secret"},
        {"aws_secret_access_key": "secret"},
        {"Model": "dear"},
        {"\N{LATIN SMALL LETTER LONG S}tream": True},
        {"MAX_TOKENS": 10**6},
        {"tools": [{"type": "function", "Type": "web_search"}]},
        {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "dear"}]},
        {"tools": [{"type": "image_generation", "svg": {"model": "dear"}}]},
        {"plugins": [{"id": "auto-router", "allowed_models": ["dear"]}]},
        {"background": True},
    ],
    ids=str,
)
def test_what_goes_round_the_lease_or_the_budget_is_denied(fields):
    with pytest.raises(PermissionDenied) as refusal:
        request(**fields)
    assert "127.0.0.1" not in str(refusal.value)


def test_harmless_look_alikes_pass():
    schema = {"properties": {"model": {"type": "string"}, "Type": {}}}
    fields = {
        "tools": [{"type": "function", "name": "car", "parameters": schema}],
        "fallbacks": None,
        "background": False,
        "metadata": {"model": "other"},
        "extra_body": {"google": {"thinking_config": {}}},
        "max_tokens": 10.0,
    }
    assert json.loads(request(**fields).body) == {"model": "m", **fields}


def test_a_repeated_key_goes_upstream_once():
    read_as = read(CHAT, b'{"model": "dear", "mod\\u0065l": "cheap"}')
    assert (read_as.model, read_as.body) == ("cheap", b'{"model":"cheap"}')


def tools(*kinds, **settings):
    return {"tools": [{"type": kind, **settings} for kind in kinds]}


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}}


@pytest.mark.parametrize(
    ("fields", "hosted"),
    [
        (tools("function", "custom", "computer_use_preview", "apply_patch", "local_shell"), []),
        (tools("bash_20250124", "text_editor_20250728", "memory_20250818", "shell"), []),
        ({"tools": [{"name": "web_search", "input_schema": {}}]}, []),
        (tools("tool_search", execution="client"), []),
        ({"multi_agent": {"enabled": False}, "mcp_servers": []}, []),
        (tools("web_search_preview_2025_03_11", "web_search_20260209"), ["web_search"]),
        (tools("file_search", "mcp_toolset", "unheard_of"), ["file_search", "mcp", "unheard_of"]),
        (tools("shell", environment={"type": "container_auto"}), ["shell"]),
        (tools("tool_search"), ["tool_search"]),
        (tools("namespace", **tools("mcp")), ["mcp"]),
        ({"tools": [{"googleSearch": {}}]}, ["googleSearch"]),
        ({"web_search_options": {}}, ["web_search"]),
        ({"model": "m:online"}, ["web_search"]),
        ({"plugins": [{"id": "web"}]}, ["web_search"]),
        ({"mcp_servers": [{"type": "url"}]}, ["mcp"]),
        ({"input": [{"type": "additional_tools", "role": "developer", **tools("mcp")}]}, ["mcp"]),
        ({"messages": [{"role": "system", "content": [ADDITION]}]}, ["web_search"]),
    ],
)
def test_the_tools_that_the_provider_runs_are_listed(fields, hosted):
    assert request(**fields).hosted_tools == hosted


def test_only_a_chat_stream_is_made_to_report_its_usage():
    options = {"include_usage": False, "Include_Usage": False, "other": 1}
    forced = json.loads(request(stream=True, stream_options=options).body)
    assert forced["stream_options"] == {"include_usage": True, "other": 1}
    for other in (request(), request(RESPONSES, stream=True), request(MESSAGES, stream=True)):
        assert b"stream_options" not in other.body


def test_the_stored_digests_stay_as_they_are():
    assert request(messages=[HI, {"content": "é", "role": "assistant"}], top_p=0.5).identity() == (
        "4245573f51fe9a3a57fcaaf1a19c7843",
        "e926bff61c911affeec938a5339abc41",
    )


def test_the_exact_identity_ignores_only_order_and_what_is_incidental():
    exact = request(messages=[HI], top_p=1).identity()[0]
    incidental = {"user": "u", "metadata": {"run": "1"}, "prompt_cache_key": "k"}
    assert request(top_p=1, messages=[HI], **incidental).identity()[0] == exact
    assert request(messages=[HI], top_p=0).identity()[0] != exact


def said(text, **more):
    return {"role": "assistant", "content": text, **more}


CACHED = [{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}]
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"messages": [HI]}, {"messages": [HI], "model": "n", "top_p": 0, **tools("custom")}),
        ({"messages": [HI]}, {"messages": [{"role": "developer", "content": "Be kind."}, HI]}),
        ({"messages": [HI], "system": "a"}, {"messages": [{"role": "user", "content": CACHED}]}),
        ({"messages": [said("a", name="old")]}, {"messages": [said("a", name="new")]}),
        ({"input": [HI], "instructions": "a"}, {"input": [HI | {"type": "message"}]}),
        ({"input": [CALL]}, {"input": [{"type": "reasoning", "id": "r"}, CALL | {"id": "fc"}]}),
    ],
)
def test_the_loose_identity_survives_a_deploy(before, after):
    old, new = request(**before).identity(), request(**after).identity()
    assert (old[0] == new[0], old[1] == new[1]) == (False, True)


def test_the_loose_identity_tells_conversations_apart():
    others = [
        request(messages=[HI]),
        request(MESSAGES, messages=[HI]),
        request(messages=[HI], stream=True),
        request(messages=[said("hi")]),
        request(messages=[HI, said("a")]),
        *(request(EMBEDDINGS, input=given) for given in ("a", "b", ["a", "b"], [[1, 2]])),
        *(request(RESPONSES, input="hi", previous_response_id=one) for one in "ab"),
        *(request(RESPONSES, input=[{"type": "item_reference", "id": one}]) for one in "ab"),
        *(request(RESPONSES, input=[CALL | {"arguments": one}]) for one in "ab"),
    ]
    assert len({one.identity()[1] for one in others}) == len(others)


def test_the_content_has_the_prompt_without_its_media():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [image]}
    asked = request(MESSAGES, system="Be kind.", messages=[{"role": "user", "content": [result]}])
    response = {"type": "tool_call_response", "id": "c", "response": [{"type": "image"}]}
    assert asked.content() == [
        {"role": "system", "parts": [{"type": "text", "content": "Be kind."}]},
        {"role": "user", "parts": [response]},
    ]
    assert "kind" not in repr(asked)
