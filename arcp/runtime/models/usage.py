"""What a call used, counted alike for every API."""

from typing import NamedTuple

from arcp.runtime.models.shapes import Object, count_of, object_of, objects_of


class Usage(NamedTuple):
    """The names are those of genai-prices. The first two counts include the other tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    output_reasoning_tokens: int = 0
    web_searches: int = 0
    storage_searches: int = 0

    def counts(self) -> dict[str, int]:
        return {name: count for name, count in zip(self._fields, self, strict=True) if count}


def of_openai(usage: Object) -> Usage:
    """Chat and embeddings speak of a prompt and a completion, responses of input and output."""
    read = count_of(usage.get("prompt_tokens") or usage.get("input_tokens"))
    written = count_of(usage.get("completion_tokens") or usage.get("output_tokens"))
    total = count_of(usage.get("total_tokens"))
    if read:
        # Google and xAI count reasoning only in the total.
        written = max(written, total - read)
    else:
        read = max(0, total - written)
    inputs = object_of(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    outputs = object_of(
        usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    )
    cached = (
        inputs.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
    )
    stored = inputs.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    cache_read = min(count_of(cached), read)
    return Usage(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=min(count_of(stored), read - cache_read),
        input_audio_tokens=min(count_of(inputs.get("audio_tokens")), read),
        output_audio_tokens=min(count_of(outputs.get("audio_tokens")), written),
        output_reasoning_tokens=min(count_of(outputs.get("reasoning_tokens")), written),
        web_searches=_web_searches(usage),
    )


def of_anthropic(usage: Object) -> Usage:
    """The totals leave out what the provider spent on compaction and on an advisor."""
    steps = objects_of(usage.get("iterations"))
    apart = [step for step in steps if step.get("type") in ("compaction", "advisor_message")]
    return Usage(*map(sum, zip(*map(_of_anthropic_step, [usage, *apart]), strict=True)))


def _of_anthropic_step(usage: Object) -> Usage:
    cache_read = count_of(usage.get("cache_read_input_tokens"))
    cache_write = count_of(usage.get("cache_creation_input_tokens"))
    for_an_hour = object_of(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")
    written = count_of(usage.get("output_tokens"))
    thinking = object_of(usage.get("output_tokens_details")).get("thinking_tokens")
    return Usage(
        input_tokens=count_of(usage.get("input_tokens")) + cache_read + cache_write,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cache_write_1h_tokens=min(count_of(for_an_hour), cache_write),
        output_reasoning_tokens=min(count_of(thinking), written),
        web_searches=_web_searches(usage),
    )


def _web_searches(usage: Object) -> int:
    return count_of(object_of(usage.get("server_tool_use")).get("web_search_requests"))
