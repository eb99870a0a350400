"""Pure functions: nothing here is resolved or dialled."""

import subprocess
import sys
from ipaddress import ip_address

import pytest

from arcp.runtime.agents.proxy.addresses import Destination, is_global, may_dial
from arcp.runtime.agents.proxy.variables import for_proxy
from arcp.runtime.core.commons import Commons
from arcp.runtime.rules import targets

NOT_GLOBAL = """
    127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1
    192.0.0.192 198.18.0.1 224.0.0.1 239.1.1.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 2001:db8::1 2001::1 ::10.0.0.1 ::ffff:0:10.0.0.1
    ::ffff:127.0.0.1 ::ffff:100.64.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2002:e000:1::
"""
GLOBAL = "11.0.0.1 172.32.0.1 100.128.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::"


def lease_of(*patterns):
    return targets.canonical_lease({"net.fetch": list(patterns)})


def test_which_addresses_are_global():
    addresses = f"{NOT_GLOBAL} {GLOBAL}".split()
    assert [one for one in addresses if is_global(ip_address(one))] == GLOBAL.split()


@pytest.mark.parametrize(
    ("pattern", "url", "address", "allowed"),
    [
        ("**", "http://a.test/x", "11.0.0.1", True),
        ("**", "http://a.test/x", "10.0.0.1", False),
        ("**", "http://10.0.0.1/x", "10.0.0.1", False),
        ("http://**", "http://10.0.0.1/x", "10.0.0.1", False),
        ("http://*/**", "http://10.0.0.1/x", "10.0.0.1", False),
        ("http://*.0.0.1/**", "http://10.0.0.1/x", "10.0.0.1", False),
        ("http://a.test/**", "http://a.test/x", "10.0.0.1", False),
        ("http://10.0.0.1/**", "http://a.test/x", "10.0.0.1", True),
        ("http://10.0.*/**", "http://a.test/x", "10.0.0.1", True),
        ("http://10.0.*/**", "http://10.0.a.test/x", "192.168.0.1", False),
        ("http://10.0.0.1/**", "http://a.test/x", "::ffff:10.0.0.1", False),
        ("http://10.0.0.1/y", "http://a.test/x", "10.0.0.1", False),
        ("http://10.0.0.1/**", "http://a.test:81/x", "10.0.0.1", False),
        ("http://10.0.0.1:*/**", "http://a.test:81/x", "10.0.0.1", True),
        ("http://10.0.0.1/**", "https://a.test/", "10.0.0.1", False),
        ("https://10.0.0.1/*", "https://a.test/", "10.0.0.1", False),
        ("https://10.0.0.1/**", "https://a.test/", "10.0.0.1", True),
        ("http://[fd00::*]:81/**", "http://a.test:81/x", "fd00::1", True),
        ("http://[0:0::1]/**", "http://[0:0::1]/x", "::1", True),
        ("http://localhost:*/**", "http://localhost:81/x", "127.0.0.1", True),
        ("http://localhost/**", "http://localhost/x", "::1", True),
        ("http://localhost/**", "http://localhost/x", "10.0.0.1", False),
        ("http://localhost/y", "http://localhost/x", "127.0.0.1", False),
        ("http://localhost/**", "http://a.test/x", "127.0.0.1", False),
        ("http://local*/**", "http://localhost/x", "127.0.0.1", False),
    ],
)
def test_an_address_that_is_not_global_must_be_named(pattern, url, address, allowed):
    patterns = lease_of("**", pattern)["net.fetch"]
    assert may_dial(patterns, Destination.of(url), ip_address(address)) == allowed


@pytest.mark.parametrize("pattern", ["**", "http://*/**", "http://10.*/**", "http://127.a.test/**"])
def test_loopback_is_the_sandboxs_own(pattern):
    proxy, direct = "http://127.0.0.1:81", "localhost,127.0.0.1,::1"
    assert for_proxy(lease_of(pattern), 81) == for_proxy({}, 81)
    assert for_proxy({}, 81) == {
        **dict.fromkeys(["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"], proxy),
        **dict.fromkeys(["no_proxy", "NO_PROXY"], direct),
        "NODE_USE_ENV_PROXY": "1",
    }


@pytest.mark.parametrize("host", ["localhost", "localhost:*", "127.0.0.2:81", "127.*", "[::1]:81"])
def test_loopback_is_the_hosts_if_the_lease_names_it(host):
    variables = for_proxy(lease_of("https://a.test/**", f"http://{host}/x"), 81)
    assert variables["no_proxy"] == variables["NO_PROXY"] == ""


def test_the_variables_need_no_h11():
    code = "import sys; sys.modules['h11'] = None; import arcp.runtime.agents.proxy.variables"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(("files", "places"), [(64, 8), (1024, 64), (1 << 20, 4096), (None, 4096)])
def test_the_places_follow_the_limit_on_open_files(monkeypatch, files, places):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (files or resource.RLIM_INFINITY, 0))
    assert Commons().proxied._free == places
