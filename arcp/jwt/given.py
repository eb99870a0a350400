"""Telling what the operator gave as `key`.

Whoever knows a shared secret can sign tokens. So a value counts as one only if it is neither a
public key, in any spelling, nor something that stands for a key, such as its URL.
"""

import base64
import codecs
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from arcp import secrecy
from arcp.errors import InvalidRequest
from arcp.jwt.keys import Key, UnusableKey, public_key, read_entry, read_set

_SECRET_SIZES = {"HS256": 32, "HS384": 48, "HS512": 64}  # RFC 7518 §3.2
_UNREADABLE = "looks like a public key or certificate, but cannot be read; give it whole, as PEM"

_PEM = re.compile(r"(?s)-+ ?BEGIN\s+([A-Z0-9\s]*?(?:PUBLIC\s+KEY|CERTIFICATE)) ?-+(.*?)-+ ?END")
_OPENSSH = re.compile(r"(?:ssh|ecdsa)-\S+\s+AAAA\S+")
_KEY_MARKS = re.compile(r"""--\s?(BEGIN|END)\s|\A(ssh|ecdsa)-|["']kty\\?["']|\bkty:|<Modulus>""")
# A public key or a certificate starts like this in DER, in PKCS #1, or in SSH's binary form.
_BINARY_START = re.compile(
    rb"(?s)\x30.{1,3}\x30.{1,48}\x06.(\x2a\x86\x48|\x2b\x65)"
    rb"|\x30(\x81.|\x82..)\x02[\x81\x82]|\0\0\0.(ssh|ecdsa|sk)-"
)
_URL = re.compile(
    r"(?i:https?://|\A[a-z][a-z0-9+-]+://)"
    r"|\A(localhost|[a-z0-9.-]+\.[a-z]{2,})(:\d+)?/[\w./~%@:+=,#-]*(\?\w+=|\Z)"
)
# Base64 may start with a slash too, but has no dots and mixes its cases.
_PATH = re.compile(
    r"(\.{1,2}|~|[A-Za-z]:)[/\\][\w ./\\-]+|[a-z0-9._-]*(/[a-z0-9._-]+)+"
    r"|/(etc|run|var|home|Users|opt|srv|mnt|usr|app|tmp)/.+|/[\w ./-]+/[\w -]*[._-][\w.-]*"
    r"|.+\.(?i:pem|crt|cert?|der|pub|json|jwks?)|.*([/\\]|(?i:pub)).*\.(?i:key|txt)"
)
_URL_SAFE_BASE64 = str.maketrans("-_", "+/")
_PUBLISHED_TOKEN = re.compile(r"eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*|(sb_publishable|pk_live|pk_test)_\S+")


def read(key: str | bytes) -> list[Key]:
    if not isinstance(key, str | bytes):
        raise InvalidRequest(
            f"a JWT key is text or bytes, not {type(key).__name__}; "
            "give a file's content, or a JWK as JSON text"
        )
    data = key.encode(errors="surrogateescape") if isinstance(key, str) else key
    try:
        return _public_keys(data) or _shared_secret(data)
    except UnusableKey as problem:
        raise InvalidRequest(f"the JWT key {problem}") from None


def _public_keys(data: bytes) -> list[Key]:
    """Empty if `data` has no trace of one."""
    if _BINARY_START.match(data):
        return [_from_der(data)]
    text = _text(data)
    if keys := _from_json(text):
        return keys
    # The other forms are ASCII, but a byte order mark may have been read as letters.
    text = re.sub(r"[^\0-\x7f]", "", text)
    # A variable's value often has its line ends escaped.
    text = re.sub(r"\\+[rn]", "\n", unquote(text)).replace("\\/", "/")
    if block := _PEM.search(text):  # In a chain, the others are authorities.
        if text.startswith(("{", "[")):
            raise UnusableKey("is JSON, but no JWK or key set; give the one public key in it")
        return [_from_der(_from_base64(block[2]))]
    if re.search(r"PRIVATE\sKEY-", text):
        raise UnusableKey("is a private key; give its public key, from `openssl pkey -pubout`")
    if line := _OPENSSH.search(text):
        return [_load(line[0].encode(), serialization.load_ssh_public_key)]
    for decoded in (_from_hex(text), _from_base64(text)):
        if decoded and (keys := _public_keys(decoded)):
            return keys
    words = re.findall(r"[\w+/-]{20,}", text)
    if _KEY_MARKS.search(text) or any(_BINARY_START.match(_from_base64(one)) for one in words):
        raise UnusableKey(_UNREADABLE)
    return []


def _shared_secret(data: bytes) -> list[Key]:
    text = _text(data)
    if _URL.search(text):
        raise UnusableKey("is a URL, which is no secret; give a key set's URL as jwks_url")
    if _PATH.fullmatch(text) or os.path.exists(text):
        raise UnusableKey(
            "is a file's path, which is no secret; give the file's content, "
            'or in arcp.toml key = { file = "path" }'
        )
    if secrecy.is_unexpanded(text):
        raise UnusableKey("is a variable's name, which is no secret; give the variable's value")
    if _PUBLISHED_TOKEN.fullmatch(text):
        raise UnusableKey("is a token or an API key for clients; give the key that signs tokens")
    if not data.strip():
        raise UnusableKey("is blank")
    if len(data) < _SECRET_SIZES["HS256"]:
        raise InvalidRequest(f"a JWT secret needs at least 32 bytes, not {len(data)}")
    # The issuer may or may not have kept the line end of the secret's file.
    forms = [data, data.removeprefix(codecs.BOM_UTF8).strip()]
    return [
        Key(form, [name for name, size in _SECRET_SIZES.items() if len(form) >= size])
        for form in dict.fromkeys(forms)
    ]


def _text(data: bytes) -> str:
    """`data` without padding or quotes. UTF-16 loses its zeros and its byte order mark."""
    text = data.decode(errors="replace").replace("\0", "").lstrip("\ufffd")
    return secrecy.trimmed(secrecy.trimmed(text).strip("\"'"))


def _from_json(text: str) -> list[Key]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return []
    match document:
        case {"kty": _}:
            return [read_entry(document)]
        case {"keys": [*entries]} | ([{"kty": _}, *_] as entries):
            keys, problems = read_set(entries)
            if not keys:
                raise UnusableKey("; ".join(["is a key set with no usable key", *problems[:3]]))
            return keys
    return []


def _from_base64(text: str) -> bytes:
    """Either alphabet, with any padding and line breaks. Empty if `text` is not base64."""
    digits = re.sub(r"\s", "", text).translate(_URL_SAFE_BASE64).rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9+/]+", digits):
        return b""
    return base64.b64decode(digits[: -1 if len(digits) % 4 == 1 else None] + "==")


def _from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text.removeprefix("0x").replace(":", ""))
    except ValueError:
        return b""


def _from_der(data: bytes) -> Key:
    return _load(data, serialization.load_der_public_key, _certified_key)


def _certified_key(data: bytes) -> object:
    return x509.load_der_x509_certificate(data).public_key()


def _load(data: bytes, *loaders: Callable[[bytes], object]) -> Key:
    for load in loaders:
        with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
            return public_key(load(data))
    raise UnusableKey(_UNREADABLE)
