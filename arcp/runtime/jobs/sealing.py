"""The encryption of credentials in the store. The sealed form is a stored format."""

import hashlib
import os

import msgspec

from arcp.errors import InternalError, InvalidRequest
from arcp.values import Credential


class Seal:
    """AES-GCM, bound to the credential's id so that no row can stand in for another."""

    def __init__(self, secret_key: str | bytes) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise InvalidRequest(
                "credentials need cryptography: install arcp with its `credentials` extra"
            ) from None
        secret = secret_key.encode() if isinstance(secret_key, str) else secret_key
        self._cipher = AESGCM(
            hashlib.scrypt(secret, salt=b"arcp credentials", n=2**14, r=8, p=1)[:32]
        )

    def close(self, id: str, credential: Credential) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, msgspec.json.encode(credential), id.encode())

    def open(self, id: str, sealed: bytes) -> Credential:
        from cryptography.exceptions import InvalidTag

        try:
            plain = self._cipher.decrypt(sealed[:12], sealed[12:], id.encode())
        except InvalidTag:
            raise InternalError(
                f"credential {id} was sealed with another secret_key", retryable=False
            ) from None
        return msgspec.json.decode(plain, type=Credential)
