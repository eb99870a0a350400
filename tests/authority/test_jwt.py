import asyncio
import hmac
import ssl
import threading
import time

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.utils import base64url_encode

import arcp
from arcp.jwt import JWTAuth
from tests.support.waiting import soon, until

SECRET = "a secret of thirty-two bytes ...."
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
PRIVATE_PEM = KEYS["ES256"].private_bytes(
    forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
)


def pem(algorithm):
    public = KEYS[algorithm].public_key()
    return public.public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)


def sign(algorithm="HS256", kid=None, **claims):
    claims = {name: value for name, value in ({"sub": "alice"} | claims).items() if value}
    return jwt.encode(claims, KEYS.get(algorithm, SECRET), algorithm, kid and {"kid": kid})


def published(algorithm, kid, **more):
    key = jwt.get_algorithm_by_name(algorithm).to_jwk(KEYS[algorithm].public_key(), as_dict=True)
    return key | {"kid": kid} | more


@pytest.mark.parametrize("algorithm", ["HS256", *KEYS])
async def test_a_signed_token_names_the_principal(stage, algorithm):
    auth = JWTAuth(pem(algorithm) if algorithm in KEYS else SECRET, audience="arcp", issuer="us")
    stage = await stage(auth=auth, token=sign(algorithm, aud=["arcp", "other"], iss="us"))
    assert (await stage.start()).ctx.principal == "alice"


async def test_the_principal_has_the_claims_and_the_expiry():
    expiry = int(time.time()) - 5
    principal = await JWTAuth(SECRET, principal_claim="email", leeway=600)(
        sign(email="a@a.test", exp=expiry)
    )
    assert (principal.name, principal.claims["sub"]) == ("a@a.test", "alice")
    assert principal.expires_at == expiry + 600


@pytest.mark.parametrize(
    ("options", "token", "cause"),
    [
        ({}, sign(exp=1), "expired"),
        ({}, sign(nbf=2**40), "not yet valid"),
        ({}, sign(exp="soon"), "exp"),
        ({}, sign(exp=float("inf")), "not valid"),
        ({}, sign(sub=None), "sub"),
        ({}, sign(sub="two\nlines"), "printable"),
        ({}, sign(aud="other"), "udience"),
        ({"audience": "arcp"}, sign(aud="other"), "udience"),
        ({"audience": "arcp"}, sign(), "aud"),
        ({"issuer": "https://us.test"}, sign(iss="https://us"), "issuer"),
        ({"require": "exp"}, sign(), "exp"),
        ({"principal_claim": "id"}, sign(id=7), "printable"),
        ({}, jwt.encode({"sub": "alice"}, SECRET.upper()), "ignature"),
        ({}, jwt.encode({"sub": "alice"}, None, "none"), "not signed with HS256"),
        ({}, "not.a.token", "not valid"),
    ],
    ids=lambda value: "token" if str(value).startswith("ey") else str(value),
)
async def test_a_bad_token_is_refused_with_its_cause(serve, options, token, cause):
    with pytest.raises(arcp.Unauthenticated, match=cause):
        await (await serve(auth=JWTAuth(SECRET, **options))).connect(token=token)


async def test_a_public_key_is_never_taken_for_a_shared_secret():
    signed = sign().rpartition(".")[0].encode()
    token = signed + b"." + base64url_encode(hmac.digest(pem("RS256"), signed, "sha256"))
    with pytest.raises(arcp.Unauthenticated, match="not signed with"):
        await JWTAuth(pem("RS256"))(token.decode())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either"),
        ({"key": SECRET, "jwks_url": "https://a.test"}, "either"),
        ({"key": "short"}, "32 bytes"),
        ({"key": PRIVATE_PEM}, "public key"),
        ({"key": SECRET, "algorithms": ["none"]}, "can verify HS256"),
        ({"key": pem("RS256"), "algorithms": "HS256"}, "can verify RS256"),
        ({"jwks_url": "https://a.test", "algorithms": ["HS256"]}, "can verify"),
        ({"jwks_url": "http://a.test/keys"}, "https"),
    ],
)
def test_an_unsafe_setting_is_refused(options, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        JWTAuth(**options)


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("arcp.jwt.monotonic", lambda: now[0])
    return now


async def test_published_keys_are_fetched_once_and_again_when_they_change(http_server, clock):
    keys = [{"kty": "unknown"}, published("RS256", "old"), published("EdDSA", "e", use="enc")]
    issuer = http_server(lambda _: (200, {"keys": keys}))
    auth = JWTAuth(jwks_url=issuer.url)
    found = await asyncio.gather(*(auth(sign("RS256", kid)) for kid in ("old", "old", None)))
    assert [one.name for one in found] == ["alice"] * 3
    for token in (sign("ES256", "new"), sign("EdDSA", "e"), sign("ES256", "old")):
        with pytest.raises(arcp.Unauthenticated, match="does not publish"):
            await auth(token)
    assert len(issuer.requests) == 1
    keys.append(published("ES256", "new"))
    clock[0] += 11
    assert await auth(sign("ES256", "new"))
    del keys[1]
    clock[0] += 301
    with pytest.raises(arcp.Unauthenticated):
        await auth(sign("RS256", "old"))


@pytest.mark.parametrize("failure", [(503, None), (200, "text"), (200, {})])
async def test_an_outage_keeps_known_keys_and_is_no_verdict_on_others(http_server, clock, failure):
    answers = [(200, {"keys": [published("ES256", "known")]}), failure]
    auth = JWTAuth(jwks_url=http_server(lambda _: answers.pop(0)).url)
    assert await auth(sign("ES256", "known"))
    clock[0] += 301
    assert await auth(sign("ES256", "known"))
    with pytest.raises(arcp.InternalError) as refusal:
        await auth(sign("ES256", "new"))
    assert refusal.value.retryable and not answers


async def test_a_slow_issuer_holds_up_no_other_caller(serve, http_server):
    may_answer = threading.Event()
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(trusting := ssl.create_default_context())
    keys = {"keys": [published("ES256", "k")]}
    issuer = http_server(lambda _: (200 if may_answer.wait(20) else 500, keys), context)
    served = await serve(tokens={"static": "bob"}, auth=JWTAuth(jwks_url=issuer.url, ssl=trusting))
    waiting = asyncio.ensure_future(served.connect(token=sign("ES256", "k")))
    await until(lambda: issuer.requests)
    assert await soon((await served.connect(token="static")).invoke("echo", 1)) == 1
    assert not waiting.done()
    may_answer.set()
    await soon(waiting)
