"""Looks through a request's messages for what their size in bytes does not tell."""

import dataclasses

from arcp.runtime.models.shapes import Object, object_of, objects_of, text_of

BYTES_PER_TOKEN = 4

_ADDED_BY_PROVIDER = 2_000  # Templates and the instructions for using tools take tokens too.
_MOST_FOR_BUILT_IN_TOOL = 10_000  # The provider supplies its description.
_LIKELY_FOR_IMAGE = 1_500
_MOST_FOR_IMAGE = 50_000  # gpt-4o-mini counts up to 48,169.
# These are characters of base64 for a token. The least is for 8 kbit/s at 32 tokens a second.
_LIKELY_AUDIO_PER_TOKEN = 2_000
_LEAST_AUDIO_PER_TOKEN = 40
_LIKELY_FILE_PER_TOKEN = 50

IMAGES = frozenset(
    {"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"}
)
AUDIO = frozenset({"input_audio", "audio_url"})
FILES = frozenset({"file", "input_file", "document", "video", "video_url", "input_video"})
_STORED = frozenset({"item_reference", "container_upload", "compaction"})
_HOLDERS = ("content", "output")
_REFERRING_FIELDS = ("previous_response_id", "conversation", "thread", "prompt")


@dataclasses.dataclass
class Survey:
    """What a prompt holds. It is `open_ended` if only the context window bounds its tokens."""

    text_bytes: int
    likely_added_tokens: int = 0
    most_added_tokens: int = 0
    open_ended: bool = False
    tools: list[Object] = dataclasses.field(default_factory=list)

    @property
    def likely_tokens(self) -> int:
        return -(-self.text_bytes // BYTES_PER_TOKEN) + self.likely_added_tokens

    def most_tokens(self, window: int) -> int:
        text = self.text_bytes + _ADDED_BY_PROVIDER  # No token is shorter than a byte.
        return max(text, window if self.open_ended else min(window, text + self.most_added_tokens))


def survey(fields: Object, size: int) -> Survey:
    found = Survey(size, open_ended=any(map(fields.get, _REFERRING_FIELDS)) or _compacts(fields))
    parts = objects_of(fields.get("messages")) + objects_of(fields.get("input"))
    while parts:
        part = parts.pop()
        is_plain = len(part) == 2 and type(part.get("content")) is str
        if not is_plain and (kind := part.get("type")) != "text":
            _note(found, text_of(kind), part)
            for holder in _HOLDERS:
                if (inner := part.get(holder)) and type(inner) is not str:
                    parts += objects_of(inner)
    for tool in objects_of(fields.get("tools")) + found.tools:
        if tool.get("type") not in (None, "function", "custom", "namespace"):
            found.most_added_tokens += _MOST_FOR_BUILT_IN_TOOL
    return found


def _compacts(fields: Object) -> bool:
    """The provider then reads the prompt once more, to shorten it."""
    setting = fields.get("context_management")
    edits = objects_of(object_of(setting).get("edits") or setting)
    return any(text_of(edit.get("type")).startswith("compact") for edit in edits)


def _note(found: Survey, kind: str, part: Object) -> None:
    if "tools" in part and kind not in ("mcp_list_tools", "mcp_tool_listing"):
        found.tools += objects_of(part["tools"])
    if not kind:
        # It is an earlier answer's audio, or an item that is given only by its id.
        found.open_ended |= bool(part.get("audio")) or "role" not in part
    elif kind in IMAGES or kind in AUDIO or kind in FILES:
        _note_media(found, kind, part)
    elif kind == "tool_addition":
        found.tools += objects_of(object_of(part.get("tool")).get("definition"))
    elif kind in _STORED or (kind == "reasoning" and not part.get("encrypted_content")):
        found.open_ended = True


def _note_media(found: Survey, kind: str, part: Object) -> None:
    if object_of(part.get("source")).get("type") == "text":
        return
    size = _inline_size(kind, part)
    found.text_bytes -= size
    found.open_ended |= not size or kind in FILES  # A small file may unpack to many pages.
    if kind in IMAGES:
        found.likely_added_tokens += _LIKELY_FOR_IMAGE
        found.most_added_tokens += _MOST_FOR_IMAGE
    elif kind in AUDIO:
        found.likely_added_tokens += size // _LIKELY_AUDIO_PER_TOKEN
        found.most_added_tokens += size // _LEAST_AUDIO_PER_TOKEN
    else:
        found.likely_added_tokens += max(size // _LIKELY_FILE_PER_TOKEN, _LIKELY_FOR_IMAGE)


def _inline_size(kind: str, part: Object) -> int:
    for holder in (object_of(part.get(kind)), object_of(part.get("source")), part):
        for name in ("data", "file_data", "result"):
            if data := text_of(holder.get(name)):
                return len(data)
        for name in ("url", "image_url"):
            if (url := text_of(holder.get(name))).startswith("data:"):
                return len(url)
    return 0
