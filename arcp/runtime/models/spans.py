"""A model call's span, by OpenTelemetry's GenAI conventions, if the program has loaded it."""

import sys
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

import msgspec

from arcp import traces
from arcp.runtime.models import contents, listings
from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, RESPONSES
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.routes import Route
from arcp.runtime.models.shapes import count_of, label_of, object_of
from arcp.store.rows import JobRow
from arcp.version import __version__

# These are the providers that the conventions and the price list name differently.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
_API_TYPES = {CHAT: "chat_completions", RESPONSES: "responses"}
_OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}
_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_FROM_SUMMARY = {
    "id": "gen_ai.response.id",
    "model": "gen_ai.response.model",
    "finish_reasons": "gen_ai.response.finish_reasons",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class CallSpan:
    """It is never the current span, so any task may end it.

    `redact` masks the job's secrets in JSON, for a route that logs content.
    """

    def __init__(
        self,
        job: JobRow,
        traceparent: str,
        route: Route,
        request: ModelRequest,
        redact: Callable[[bytes], bytes],
    ) -> None:
        self._route = route
        self._redact = redact
        self._began_at = time.monotonic()
        self._traceparent = traceparent
        self._tracestate = job.spec.tracestate
        self._api: Any = sys.modules.get("opentelemetry.trace")
        self._span: Any = None
        if self._api is not None:
            self._start(job, request)

    def headers(self) -> dict[str, str]:
        state = {"tracestate": self._tracestate} if self._tracestate else {}
        return {"traceparent": self._traceparent} | state

    def end(self, meter: Meter | None, cost: Decimal | None, error: str | None) -> None:
        """`error` is a code or a status, and never a message, which may quote the prompt."""
        span, self._span = self._span, None
        if span is None:
            return
        if meter is not None:
            summary = meter.summary()
            span.set_attributes(
                {name: summary[key] for key, name in _FROM_SUMMARY.items() if key in summary}
            )
            if meter.began_at is not None:
                waited = meter.began_at - self._began_at
                span.set_attribute("gen_ai.response.time_to_first_chunk", waited)
            if self._route.api == "openai" and "service_tier" in summary:
                span.set_attribute("openai.response.service_tier", summary["service_tier"])
            if self._route.log_content and (output := meter.content()):
                span.set_attribute("gen_ai.output.messages", self._as_json(output))
            error = summary.get("error") or error
        if cost is not None:
            span.set_attribute("arcp.cost", f"USD:{cost:f}")
        if error is not None:
            span.set_attribute("error.type", error)
            span.set_status(self._api.StatusCode.ERROR, error)
        span.end()

    def _start(self, job: JobRow, request: ModelRequest) -> None:
        api, parent = self._api, traces.parse(self._traceparent)
        if parent is None or parent.span_id is None:
            return
        caller = api.SpanContext(
            int(parent.trace_id, 16),
            int(parent.span_id, 16),
            is_remote=False,
            trace_flags=api.TraceFlags(int(parent.sampled)),
            trace_state=api.TraceState.from_header([self._tracestate] if self._tracestate else []),
        )
        operation = "embeddings" if request.endpoint is EMBEDDINGS else "chat"
        place = urlsplit(self._route.base_url)
        provider = listings.provider_at(self._route.base_url)
        name = provider.id if provider else self._route.api
        span = api.get_tracer("arcp", __version__).start_span(
            f"{operation} {request.model}",
            context=api.set_span_in_context(api.NonRecordingSpan(caller)),
            kind=api.SpanKind.CLIENT,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": _PROVIDERS.get(name, name),
                "gen_ai.request.model": request.model,
                "server.address": place.hostname,
                "server.port": place.port or (443 if place.scheme == "https" else 80),
                "arcp.job_id": job.id,
                "arcp.agent": job.agent,
            },
        )
        own = span.get_span_context()
        if own.is_valid:
            sampled = own.trace_flags.sampled
            self._traceparent = f"00-{own.trace_id:032x}-{own.span_id:016x}-{sampled:02x}"
            self._tracestate = traces.state(own.trace_state.to_header())
        if span.is_recording():
            self._span = span
            span.set_attributes(_settings(request))
            if self._route.log_content:
                self._add_prompt(request)

    def _add_prompt(self, request: ModelRequest) -> None:
        if instructions := contents.instructions(request.fields):
            self._span.set_attribute("gen_ai.system_instructions", self._as_json(instructions))
        messages = contents.messages(request.fields)
        self._span.set_attribute("gen_ai.input.messages", self._as_json(messages))

    def _as_json(self, content: object) -> str:
        return self._redact(self._route.redact(msgspec.json.encode(content))).decode()


def _settings(request: ModelRequest) -> dict[str, Any]:
    fields = request.fields
    form = fields.get("response_format") or object_of(
        fields.get("text") or fields.get("output_config")
    ).get("format")
    encoding = label_of(fields.get("encoding_format"))
    is_openai = request.endpoint.api == "openai"
    settings: dict[str, Any] = {
        "gen_ai.request.stream": request.stream,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.choice.count": request.choices > 1 and request.choices,
        "gen_ai.request.encoding_formats": encoding and [encoding],
        "gen_ai.embeddings.dimension.count": count_of(fields.get("dimensions")),
        "gen_ai.output.type": _OUTPUT_TYPES.get(label_of(object_of(form).get("type"))),
        "openai.api.type": _API_TYPES.get(request.endpoint),
        "openai.request.service_tier": is_openai and label_of(fields.get("service_tier")),
    }
    settings = {name: value for name, value in settings.items() if value}
    for name in (*_FRACTIONS, "seed"):
        value: Any = fields.get(name)
        if type(value) in (int, float) and abs(value) < 2**63:
            settings[f"gen_ai.request.{name}"] = int(value) if name == "seed" else float(value)
    return settings
