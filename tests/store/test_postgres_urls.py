"""A PostgreSQL URL keeps its meaning or is refused by name, and no error shows its password."""

import asyncio
import socket
import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import arcp
from arcp.store import postgres_terms, stand_in
from arcp.store.store import open_store
from tests.support.daemon import require
from tests.support.postgres import Postgres
from tests.support.waiting import soon

SECRET = "hunter2"
ODD_PASSWORD = "p@ss#w?r%d:"
NEON = "sslmode=require&channel_binding=require"
ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


class WithTls(Postgres):
    """Its certificate is for `localhost`. The role `certified` needs one of its own."""

    def prepare(self):
        super().prepare()
        self.authority = trustme.CA()
        files = {
            "ca.pem": self.authority.cert_pem.bytes(),
            "server.pem": self.authority.issue_cert(
                "localhost"
            ).private_key_and_cert_chain_pem.bytes(),
            "hba": b"local all all trust\nhostssl all certified all cert\nhost all all all md5\n",
        }
        for name, data in files.items():
            (self.directory / name).write_bytes(data)
            self.run("install", "-m600", name, "data")  # The server must own its key.
        self._settings |= {
            "ssl": "on",
            "ssl_ca_file": "ca.pem",
            "ssl_cert_file": "server.pem",
            "ssl_key_file": "server.pem",
            "hba_file": self.directory / "data/hba",
            "unix_socket_directories": self.directory,
        }

    def at(self, query="", host="localhost"):
        return f"{self.url.replace('127.0.0.1', host)}?{query}"


@pytest.fixture(scope="module")
def server():
    require("initdb")
    with WithTls() as started:
        started.sql(
            'CREATE ROLE certified LOGIN SUPERUSER; CREATE SCHEMA "My Jobs"; '
            f"CREATE ROLE \"me@corp\" LOGIN SUPERUSER PASSWORD '{ODD_PASSWORD}'"
        )
        yield started


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """It has no certificates, and the system trusts nobody."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture
def trusted(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.directory / "ca.pem"))


async def ask(url, statement="SELECT 1"):
    store = await soon(open_store(url))
    try:
        return (await store.database.rows(statement))[0][0]
    finally:
        await store.close()


async def refusal(url):
    with pytest.raises(arcp.ARCPError) as raised:
        await ask(url)
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "query",
    [
        NEON,
        "sslrootcert=system",
        "sslmode=verify-full&sslrootcert=system",
        "sslmode=require&sslaccept=strict",
    ],
)
async def test_a_demand_to_know_the_server_is_kept(server, postgres, request, caplog, query):
    assert "sslrootcert=FILE" in await refusal(server.at(query))
    request.getfixturevalue("trusted")
    assert await ask(server.at(query), ENCRYPTED)
    assert "mismatch" in await refusal(server.at(query, "127.0.0.1"))
    assert "rejected SSL" in await refusal(f"{postgres.url}?{query}")
    assert ("cannot bind the channel" in caplog.text) == (query == NEON)


async def test_an_own_authority_serves_for_channel_binding(server):
    assert await ask(server.at(f"{NEON}&sslrootcert={server.directory}/ca.pem"), ENCRYPTED)


@pytest.mark.parametrize(
    "query", ["ssl=true", "ssl=require", "requiressl=1", "sslmode=no-verify", "sslmode=require"]
)
async def test_each_spelling_of_a_demand_for_tls_is_kept(server, postgres, query):
    assert await ask(server.at(query), ENCRYPTED)
    assert "rejected SSL" in await refusal(f"{postgres.url}?{query}")


async def test_a_client_certificate_goes_with_the_systems_roots(server, trusted, tmp_path):
    issued = server.authority.issue_cert("client", common_name="certified")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(SECRET.encode()),
    )
    (tmp_path / "own.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    url = server.at(f"sslrootcert=system&sslcert={tmp_path}/own.pem")
    url = url.replace("//arcp:", "//certified:")
    assert await ask(f"{url}&sslpassword={SECRET}", "SELECT user") == "certified"
    told = await refusal(f"{url}&sslpassword={SECRET}3")
    assert "any sslpassword" in told and SECRET not in told
    old = "ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.2"
    version = ENCRYPTED.replace("ssl FROM", "version FROM")
    assert await ask(server.at(f"sslrootcert=system&{old}"), version) == "TLSv1.2"


@pytest.mark.parametrize(
    ("query", "setting", "value"),
    [
        ("connect_timeout=10&keepalives=1&keepalives_idle=30&gssencmode=disable", "ssl", "on"),
        ("channel_binding=prefer&sslsni=1&supa=base-pooler.x&", "ssl", "on"),
        ("schema=My%20Jobs&connection_limit=5&pool_timeout=2", "search_path", '"My Jobs"'),
        ("options=-c%20work_mem%3D7MB", "work_mem", "7MB"),
        ("options=-c+work_mem=7MB#note", "work_mem", "7MB"),
        ("work_mem=7MB", "work_mem", "7MB"),
        ("application_name=a@b&fallback_application_name=c", "application_name", "a@b"),
        ("fallback_application_name=c", "application_name", "c"),
        ("client_encoding=LATIN1", "client_encoding", "UTF8"),
        ("default_transaction_isolation=serializable", "transaction_isolation", "read committed"),
    ],
)
async def test_parameters_keep_their_meaning(server, query, setting, value):
    assert await ask(server.at(query), f"SHOW {setting}") == value


@pytest.mark.parametrize(
    "form",
    [
        "postgres://me%40corp:{quoted}@localhost:{port}/postgres",
        "postgresql+asyncpg://me@corp:{password}@localhost:{port}/postgres",
        "postgresql+psycopg://me@corp:{quoted}@/postgres?host=localhost:{port}&host=/absent",
        "postgresql://localhost:{port}?dbname=postgres&user=me@corp&password={password}",
        "postgresql://me%40corp@/postgres?host={directory}&port={port}",
        "postgresql://me%40corp@localhost:{port}/postgres?host={directory}",
        "postgresql://me%40corp@{quoted_directory}:{port}/postgres",
        "postgresql://me%40corp:{quoted}@/postgres?hostaddr=127.0.0.1&port={port}",
    ],
)
async def test_each_form_reaches_the_server(server, form):
    url = form.format(
        password=ODD_PASSWORD,
        quoted=quote(ODD_PASSWORD, safe=""),
        port=server.port,
        directory=server.directory,
        quoted_directory=quote(str(server.directory), safe=""),
    )
    assert await ask(url, "SELECT user") == "me@corp"


@pytest.mark.parametrize(
    ("url", "servers"),
    [
        ("postgresql://[::1]:6,b/d", [("::1", "6"), ("b", "")]),
        ("postgresql:///d?host=::1,b&port=6", [("::1", "6"), ("b", "6")]),
        ("postgresql://a/d?port=6", [("a", "6")]),
        ("postgresql://:6", [("", "6")]),
        ("postgresql://a/d?host=b&port=6", [("a", "")]),
    ],
)
def test_hosts_and_ports_are_paired(url, servers):
    assert postgres_terms.read(url).servers == servers


@pytest.mark.parametrize(
    "query", ["dbname=template1", "user=me@corp", f"password={SECRET}", "host=127.0.0.1", "port=9"]
)
async def test_a_parameter_does_not_move_a_store_from_where_its_url_says(server, caplog, query):
    assert await ask(server.at(query), "SELECT user || ' ' || current_catalog") == "arcp postgres"
    assert f"ignores the parameter {query.partition('=')[0]}," in caplog.text
    assert SECRET not in caplog.text


async def test_a_port_out_of_range_is_refused():
    assert "a port is not" in await refusal("postgresql://localhost/jobs?port=99999")


@pytest.mark.parametrize("form", ['"{}"', " {}", "psql '{}'", "DATABASE_URL={}"])
async def test_text_that_was_copied_with_a_url_is_named(form):
    told = await refusal(form.format(f"postgresql://arcp:{SECRET}@localhost:9/jobs"))
    assert "text before it" in told and SECRET not in told


async def test_variables_and_files_fill_in_the_url(server, tmp_path, monkeypatch, caplog):
    (tmp_path / ".pgpass").write_text(f"localhost:*:*:arcp:{server.password}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    (tmp_path / ".pg_service.conf").write_text("[jobs]\ngssencmode=require\n")
    variables = {"HOST": "localhost", "PORT": server.port, "USER": "arcp", "DATABASE": "postgres"}
    for name, value in (variables | {"APPNAME": "mine", "REQUIREAUTH": "gss"}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert await ask("postgresql://", "SHOW application_name") == "mine"
    assert "does not read PGREQUIREAUTH" in caplog.text
    assert "what gssencmode asks" in await refusal("postgresql://?service=jobs")


async def test_a_silent_server_is_passed_over_and_then_tried_last(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},localhost"
        await ask(server.url)
        assert await ask(server.at("connect_timeout=1", hosts)) == 1
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


async def test_the_stand_in_takes_the_same_url(server, trusted):
    url = server.at(NEON)
    store = await open_store(url)
    try:
        await store.nodes.join("node_1", 0, b"{}")
        with subprocess.Popen(stand_in.command(), stdin=subprocess.PIPE, bufsize=0) as process:
            process.stdin.write(stand_in.orders(store.database.url, "node_1", 0.1))
            async with asyncio.timeout(30):
                while not (await store.nodes.all())[0][1]:
                    assert process.poll() is None
    finally:
        await store.close()


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("gssencmode=require", "what gssencmode asks"),
        ("require_auth=scram-sha-256", "what require_auth asks"),
        ("requirepeer=postgres", "what requirepeer asks"),
        ("sslcrldir=/crls", "what sslcrldir asks"),
        (f"oauth_client_secret={SECRET}", "what oauth_client_secret asks"),
        ("channel_binding=required", "channel_binding must be"),
        ("channel_binding=require&sslmode=disable", "channel_binding=require needs TLS"),
        ("channel_binding=require&host=/absent", "channel_binding=require needs TLS"),
        ("hostaddr=127.0.0.1", "hostaddr cannot"),
        ("connect_timeout=soon", "connect_timeout must be"),
        ("sslmode=verify-full", "or sslrootcert=system"),
        ("sslmode=verify-ca&sslrootcert=/absent", "file of sslrootcert"),
        ("target_session_attrs=standby", "see target_session_attrs"),
        ("sslmod=require", 'parameter "sslmod"'),
    ],
)
async def test_what_cannot_be_done_is_refused_by_name(server, query, named):
    told = await refusal(server.at(query))
    assert named in told and server.password not in told and SECRET not in told


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://{host}/postgres?user=arcp&password=a@{secret}",
        "postgresql://{host}/postgres?user=arcp&password=a&{secret}",
        "postgresql://{host}/postgres?user=arcp&password={password}&{secret}=b",
        "postgresql://arcp:{secret}/a@{host}/postgres",
        "postgresql://arcp:a@{secret}#?%@{host}/postgres",
        "postgresql://arcp:{password}@{host}/{secret}@{host}/postgres",
        "postgresql://arcp:{password}@{host}?{secret}=a@{host}/postgres",
        "postgresql://arcp:[{secret}@{host}/postgres",
        "postgresql://{host}/postgres?user=arcp&password={secret}\udc80",
        "postgresql:/arcp:{secret}@{host}/postgres",
        "jdbc:postgresql://{host}/postgres?password={secret}",
        "host=localhost password={secret}",
        "Server=localhost;Password={secret}",
        "arcp:{secret}@{host}/postgres",
    ],
)
async def test_no_error_shows_a_password(server, caplog, form):
    url = form.format(host=f"localhost:{server.port}", password=server.password, secret=SECRET)
    told = await refusal(url) + caplog.text
    assert SECRET not in told and server.password not in told


def test_the_command_shows_no_password(server, tmp_path):
    source = f"postgresql://localhost:{server.port}/postgres?user=arcp&password=a@{SECRET}"
    command = [sys.executable, "-m", "arcp", "store", "copy", source, f"sqlite:///{tmp_path}/a.db"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "authentication failed" in done.stderr and SECRET not in done.stderr + done.stdout
