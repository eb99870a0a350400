"""The keys that verify tokens, and reading them from a JWK or a key set (RFC 7517)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp256k1": "ES256K", "secp384r1": "ES384", "secp521r1": "ES512"}
_READERS = {"RSA": "RS256", "EC": "ES256", "OKP": "EdDSA"}  # Each reads every key of its type.
_FEWEST_RSA_BITS = 2048  # RFC 7518 §3.3
_MOST_TRIED = 8  # A stranger's token must not cost a check against every key of a large set.
# PyJWT lets these out for a member of the wrong type or size.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)

PUBLIC_ALGORITHMS = (*_RSA, *_CURVES.values(), "EdDSA")


class UnusableKey(Exception):
    """Its message completes "the key …", and never quotes the key."""


@dataclass(frozen=True, repr=False)
class Key:
    material: Any
    algorithms: Sequence[str]
    id: str | None = None


def candidates(keys: Sequence[Key], id: str | None, algorithm: str) -> list[Key]:
    """Those that may have signed a token. An id is optional on both sides, and may repeat."""
    able = [key for key in keys if algorithm in key.algorithms]
    if id is not None:
        able = [key for key in able if key.id == id] or [key for key in able if key.id is None]
    return able[:_MOST_TRIED]


def public_key(material: object) -> Key:
    if isinstance(material, rsa.RSAPublicKey):
        if material.key_size < _FEWEST_RSA_BITS:
            raise UnusableKey(
                f"has {material.key_size} bits, which is too weak; "
                f"RSA needs at least {_FEWEST_RSA_BITS}"
            )
        return Key(material, _RSA)
    if isinstance(material, ec.EllipticCurvePublicKey) and material.curve.name in _CURVES:
        return Key(material, [_CURVES[material.curve.name]])
    if isinstance(material, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        return Key(material, ["EdDSA"])
    raise UnusableKey("is not an RSA, EC or EdDSA public key that JWTs can be signed for")


def read_set(entries: list[Any]) -> tuple[list[Key], list[str]]:
    """The usable keys, and why each other is not. One bad entry spoils no other (RFC 7517 §5)."""
    keys, problems = [], []
    for number, entry in enumerate(entries, 1):
        try:
            keys.append(read_entry(entry))
        except UnusableKey as problem:
            problems.append(f"key {number} {problem}")
    return keys, problems


def read_entry(entry: Any) -> Key:
    if not isinstance(entry, dict):
        raise UnusableKey("is not a JSON object")
    entry = {name: value for name, value in entry.items() if value not in (None, "", [])}
    if entry.get("kty") == "oct":
        raise UnusableKey("is a shared secret as a JWK; give the decoded bytes of its k as key")
    if "d" in entry:
        raise UnusableKey("is a private key; give only its public key")
    try:
        # Some issuers leave the private half's "sign" on the public one.
        verifies = any(name in entry.get("key_ops", ["verify"]) for name in ("verify", "sign"))
        key = public_key(jwt.PyJWK(entry, _READERS[entry["kty"]]).key)
    except (jwt.PyJWTError, UnsupportedAlgorithm, *_MALFORMED):
        raise UnusableKey("is not a well-formed JWK of an RSA, EC or EdDSA public key") from None
    algorithms = [name for name in key.algorithms if entry.get("alg", name) == name]
    if not (verifies and algorithms and entry.get("use", "sig") == "sig"):
        raise UnusableKey("is not for verifying tokens, by its use, key_ops or alg")
    return Key(key.material, algorithms, str(entry["kid"]) if "kid" in entry else None)
