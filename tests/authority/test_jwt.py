import asyncio
import base64
import hmac
import json
import logging
import random
import ssl
import threading
import time

import jwt
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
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
        ({"principal_claim": "id"}, sign(id=["alice"]), "its id claim"),
        ({}, sign(sub=" "), "blank"),
        ({}, sign(iat=2**40), "check the clocks"),
        (
            {},
            jwt.encode({"sub": "alice"}, SECRET, headers={"crit": ["exp"], "exp": 1}),
            "not valid",
        ),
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
        ({"jwks_url": "http://me:hunter2@a.test/keys?token=hunter2"}, r"//\*+@a.test/keys\?\*+'"),
        ({"key": SECRET, "audience": ""}, "audience is empty"),
        ({"key": SECRET, "issuer": []}, "issuer is empty"),
        ({"key": SECRET, "principal_claim": ""}, "names of claims"),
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


# What is given as `key`


def forged(secret):
    """A token from someone who knows `secret`. PyJWT would refuse to make some of these."""
    signed = sign().rpartition(".")[0].encode()
    secret = secret.encode() if isinstance(secret, str) else secret
    return (signed + b"." + base64url_encode(hmac.digest(secret, signed, "sha256"))).decode()


def der(key, form=forms.PublicFormat.SubjectPublicKeyInfo):
    return key.public_key().public_bytes(forms.Encoding.DER, form)


def b64(data):
    return base64.b64encode(data).decode()


def spellings(algorithm):
    key, text, jwk = KEYS[algorithm], pem(algorithm).decode(), published(algorithm, "k")
    ssh = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return {
        "base64": b64(der(key)),
        "wrapped base64": "\r\n".join(text.splitlines()[1:-1]),
        "base64url": base64url_encode(der(key)),
        "DER": der(key),
        "hex": der(key).hex(),
        "escaped PEM": json.dumps(text),
        "PEM on one line": text.replace("\n", " "),
        "PEM in UTF-16": text.encode("utf-16"),
        "base64 in UTF-16, read as Latin-1": b64(der(key)).encode("utf-16").decode("latin-1"),
        "hex in UTF-16, read as Latin-1": der(key).hex().encode("utf-16").decode("latin-1"),
        "OpenSSH in UTF-16": f"{ssh.decode()} josé@host".encode("utf-16"),
        "JWK in UTF-16": json.dumps(jwk | {"note": "é"}, ensure_ascii=False).encode("utf-16"),
        "PEM in Latin-1": f"Clé publique\n{text}".encode("latin-1"),
        "PEM in base64": b64(text.encode()),
        "OpenSSH": b"\xef\xbb\xbf " + ssh + b" me@host\n",
        "JWK": json.dumps(jwk),
        "key set": json.dumps({"keys": [None, jwk]}, indent=2),
        "key set in base64": b64(json.dumps({"keys": [jwk]}).encode()),
    }


@pytest.mark.parametrize("algorithm", KEYS)
async def test_a_public_key_in_any_spelling_verifies_and_cannot_sign(algorithm):
    for name, key in spellings(algorithm).items():
        auth = JWTAuth(key)
        assert (await auth(sign(algorithm, "k"))).name == "alice", name
        with pytest.raises(arcp.Unauthenticated, match="not signed with"):
            await auth(forged(key))


async def test_a_certificate_stands_for_its_own_key_and_not_its_authority_s():
    authority = trustme.CA()
    leaf = authority.issue_cert("issuer.test")
    text = leaf.cert_chain_pems[0].bytes()
    binary = x509.load_pem_x509_certificate(text).public_bytes(forms.Encoding.DER)
    own, other = (
        jwt.encode({"sub": "alice"}, one.private_key_pem.bytes(), "ES256")
        for one in (leaf, authority)
    )
    for key in (text, binary, b64(binary), text + authority.cert_pem.bytes()):
        assert await JWTAuth(key)(own)
        with pytest.raises(arcp.Unauthenticated):
            await JWTAuth(key)(other)
    assert await JWTAuth(b64(der(KEYS["RS256"], forms.PublicFormat.PKCS1)))(sign("RS256"))


WEAK = rsa.generate_private_key(65537, 1024)
NO_SECRETS = {
    "https://login.example.com/.well-known/jwks.json": "as jwks_url",
    "login.example.com/realms/main/protocol/openid-connect/certs": "as jwks_url",
    "keys.example.com/v1/jwk/tokens@system.example.com?v=2": "as jwks_url",
    '{"issuer": "https://login.example.com", "jwks_uri": "x"}': "as jwks_url",
    "/run/secrets/JwtVerificationKeyOfProduction": "file's content",
    "C:\\ProgramData\\arcp\\verification key": "file's content",
    "keycloak-production-realm-public.pem": "file's content",
    "${THE_SECRET_THAT_SIGNS_OUR_TOKENS}": "variable's value",
    " " * 32: "blank",
    sign(role="anon"): "signs tokens",
    b64(der(KEYS["RS256"]))[:-30]: "cannot be read",
    json.dumps({"realm": "main", "public_key": b64(der(KEYS["RS256"]))}): "cannot be read",
    json.dumps({"id": pem("RS256").decode()}): "no JWK",
    str(published("ES256", "k")): "cannot be read",
    json.dumps({"kty": "oct", "k": "a" * 43}): "decoded bytes",
    json.dumps({"keys": [published("RS256", "k", use="enc")]}): "no usable key",
    b64(der(WEAK)): "at least 2048",
}


def test_what_is_public_and_not_plainly_a_key_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "TheKeyThatVerifiesTheTokensOfProduction").touch()
    for key, remedy in (NO_SECRETS | {"TheKeyThatVerifiesTheTokensOfProduction": "path"}).items():
        with pytest.raises(arcp.InvalidRequest, match=remedy) as refusal:
            JWTAuth(key)
        assert key not in refusal.value.message


async def test_ordinary_secrets_stay_secrets():
    draws = [random.Random(seed).randbytes(32) for seed in range(100)]
    written = ["my.very.long.and.very.secret.key", '{"secret": "a secret in an object"}']
    written += ["/" + b64(draws[0]), "пароль " * 4, "aq.co/:)Av#HX':DH8vd:FA@8h&/7!eO"]
    for secret in [*draws, *map(b64, draws), *map(bytes.hex, draws), *written]:
        assert await JWTAuth(secret)(forged(secret))


async def test_a_secret_s_line_end_may_be_kept_or_not():
    auth = JWTAuth(f"{SECRET}\r\n")
    assert await auth(forged(SECRET)) and await auth(forged(f"{SECRET}\r\n"))


async def test_an_issuer_s_clock_may_be_ahead_but_no_token_outlives_its_expiry():
    now, auth = int(time.time()), JWTAuth(SECRET)
    assert await auth(sign(iat=now + 20, nbf=now + 20))
    for claims in ({"exp": now - 1}, {"nbf": now + 600}):
        with pytest.raises(arcp.Unauthenticated):
            await auth(sign(**claims))


# Key sets


def entry_of(key, algorithm, **more):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | more


async def test_no_entry_spoils_a_set_and_only_signing_keys_count(http_server):
    malformed = [None, "text", {}, {"kty": []}, {"kty": "RSA", "n": 5, "e": "AQAB"}]
    malformed += [published("RS256", "n", n="!"), published("ES256", ["x"], x="AA", key_ops=5)]
    unfit = [
        published("RS256", "unfit", key_ops=["encrypt"]),
        published("RS256", "unfit", alg="RSA-OAEP"),
        published("RS256", "unfit", alg="PS256"),
        entry_of(KEYS["RS256"], "RS256", kid="unfit"),
        entry_of(WEAK.public_key(), "RS256", kid="unfit"),
        entry_of(SECRET.encode(), "HS256", kid="unfit"),
    ]
    rare = ed448.Ed448PrivateKey.generate()
    fit = [
        published("ES256", "k", use=None, alg=""),
        entry_of(rare.public_key(), "EdDSA", kid="k"),
    ]
    auth = JWTAuth(jwks_url=http_server(lambda _: (200, {"keys": malformed + unfit + fit})).url)
    assert await auth(sign("ES256", "k"))
    assert await auth(jwt.encode({"sub": "alice"}, rare, "EdDSA", {"kid": "k"}))
    for token in (sign("RS256", "unfit"), sign("HS256", "unfit")):
        with pytest.raises(arcp.Unauthenticated, match=r"does not publish|not signed with"):
            await auth(token)


@pytest.mark.parametrize(("ours", "named"), [("k", "k"), (None, None), (None, "k"), ("k", None)])
async def test_ids_may_repeat_or_be_absent_through_a_rotation(http_server, clock, ours, named):
    others = [ec.generate_private_key(ec.SECP256R1()).public_key() for _ in range(2)]
    keys = [entry_of(key, "ES256", kid=ours) for key in others]
    auth = JWTAuth(jwks_url=http_server(lambda _: (200, {"keys": keys})).url)
    with pytest.raises(arcp.Unauthenticated, match="signature"):
        await auth(sign("ES256", named))
    keys.insert(1, published("ES256", ours))
    clock[0] += 11
    assert await auth(sign("ES256", named))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((200, b"<!doctype html>"), "not JSON"),
        ((200, {"jwks_uri": "https://a.test/certs"}), "set jwks_url to https://a.test/certs"),
        ((403, None), "HTTP 403"),
        ((302, None, {"location": "ftp://127.0.0.1/?token=hunter2"}), "which is not https"),
    ],
)
async def test_a_failed_fetch_is_logged_with_its_cause_and_no_secret(
    http_server, caplog, reply, cause
):
    caplog.set_level(logging.DEBUG)
    url = http_server(lambda _: reply).url.replace("//", "//me:hunter2@") + "/?token=hunter2"
    with pytest.raises(arcp.InternalError):
        await JWTAuth(jwks_url=url)(sign("ES256"))
    assert cause in caplog.text and "hunter2" not in caplog.text


async def test_a_redirect_is_followed_unless_it_leaves_tls(http_server, caplog):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(trusting := ssl.create_default_context())
    issuer = http_server(lambda _: (200, {"keys": [published("ES256", "k")]}))
    plain, secure = (
        http_server(lambda _: (301, None, {"location": issuer.url}), tls) for tls in (None, context)
    )
    assert await JWTAuth(jwks_url=plain.url.replace("//", "//me:pw@"))(sign("ES256"))
    logins = [server.requests[0].headers["authorization"] for server in (plain, issuer)]
    assert logins == [f"Basic {b64(b'me:pw')}", None]
    assert issuer.requests[0].headers["user-agent"].startswith("arcp/")
    with pytest.raises(arcp.InternalError):
        await JWTAuth(jwks_url=secure.url, ssl=trusting)(sign("ES256"))
    assert "not https" in caplog.text and len(issuer.requests) == 1


async def test_only_another_host_is_asked_through_the_proxy(http_server, monkeypatch, caplog):
    issuer = http_server(lambda _: (200, {"keys": [published("ES256", "k")]}))
    proxy = http_server(lambda _: (407, None))
    monkeypatch.setenv("no_proxy", "")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, proxy.url.replace("//", "//me:hunter2@"))
    assert await JWTAuth(jwks_url=issuer.url)(sign("ES256"))
    with pytest.raises(arcp.InternalError):
        await JWTAuth(jwks_url="https://issuer.test/keys")(sign("ES256"))
    assert [(one.method, one.path) for one in proxy.requests] == [("CONNECT", "issuer.test:443")]
    assert "407" in caplog.text and "hunter2" not in caplog.text


async def test_an_issuer_that_is_down_and_hangs_delays_no_known_key(http_server, clock):
    may_answer = threading.Event()
    answers = [(200, {"keys": [published("ES256", "k")]}), (503, None)]
    issuer = http_server(lambda _: answers.pop(0) if answers else (may_answer.wait(20) + 500, None))
    auth = JWTAuth(jwks_url=issuer.url)
    for _ in range(3):
        assert await soon(auth(sign("ES256", "k")), 4)
        clock[0] += 301
    await until(lambda: len(issuer.requests) == 3)
    may_answer.set()
