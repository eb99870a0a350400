"""JSON Schemas for a person: in a few words, and as the way to read what they type."""

from typing import Any

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.reading import documents, quantities

Schema = dict[str, Any]

_DEEPEST = 3


def resolved(schema: Any, root: Schema) -> Schema:
    """`schema`, with what its `$ref` names in the `$defs` of `root`."""
    if not isinstance(schema, dict):
        return {}
    name = str(schema.get("$ref", "")).rpartition("/")[2]
    target = root.get("$defs", {}).get(name) if name else None
    return target | schema if isinstance(target, dict) else schema


def fields(root: Schema | None) -> list[tuple[str, Schema, bool]]:
    """An object's properties, each with whether it is required."""
    schema = resolved(root, root or {})
    required = schema.get("required", ())
    properties = schema.get("properties", {}).items()
    return [(name, resolved(one, root or {}), name in required) for name, one in properties]


def summary(schema: Any, root: Schema | None, depth: int = 0) -> str:
    """Like `{root: string, depth?: integer}`."""
    schema = resolved(schema, root or {})

    def inner(part: Any) -> str:
        return summary(part, root, depth + 1) if depth < _DEEPEST else "…"

    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(inner, options))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(text.json, schema.get("enum") or [schema.get("const")]))
    if properties := schema.get("properties"):
        if depth and "title" in schema:
            return str(schema["title"])
        required = schema.get("required", ())
        named = []
        for name, part in properties.items():
            label = name if name in required else f"{name}?"
            named.append(f"{label}: {inner(part)}")
        return "{" + ", ".join(named) + "}"
    if schema.get("type") == "array" and schema.get("items"):
        return f"[{inner(schema['items'])}]"
    kind = schema.get("type", "any")
    return " | ".join(kind) if isinstance(kind, list) else str(kind)


def hint(root: Schema | None) -> str:
    """What a prompt says of the answer that it expects. Plain text needs no hint."""
    said = summary(root, root)
    if said in ("string", "any"):
        return ""
    return "y/n" if said == "boolean" else said


def value_of(written: str, root: Schema | None, what: str = "the answer") -> Any:
    """Text stays text where text is asked for, so that a name can be `42` or `null`."""
    schema = resolved(root, root or {})
    options = [resolved(one, root or {}) for one in schema.get("anyOf", [schema])]
    kinds = {str(one.get("type")) for one in options} - {"null"}
    if kinds == {"string"}:
        return written
    if any(written.strip() in one.get("enum", ()) for one in options):
        return written.strip()
    try:
        return documents.parse_json(written, what)
    except Failure:
        if kinds <= {"object", "array"}:
            raise
    if kinds != {"boolean"}:
        return written
    try:
        return quantities.switch(written)
    except ValueError:
        raise Failure(f"{what} is yes or no, not {written!r}") from None
