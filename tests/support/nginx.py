"""A private nginx on loopback, in front of one runtime or several.

require("nginx")  # of tests.support.daemon
with Nginx([served.url], certificate=pem_path) as nginx:
    session = await arcp.connect(nginx.url, ...)
"""

from urllib.parse import urlsplit

from tests.support.daemon import Daemon, find

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    {temporary_paths}
    map $http_upgrade $connection_upgrade {{ default upgrade; "" close; }}
    upstream arcp {{ {servers} }}
    server {{
        listen 127.0.0.1:{port} {tls}
        location {prefix}/ {{
            proxy_pass http://arcp/;
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_upgrade;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_connect_timeout 2s;
            proxy_read_timeout {read_timeout}s;
            proxy_next_upstream error timeout http_503;
        }}
    }}
}}
"""


class Nginx(Daemon):
    """Takes the `upstreams`, which are URLs, in turn. They need tokens, as behind any proxy.

    `certificate` is a PEM file with the chain, and with the key unless `key` names another file.
    """

    refuses_root = False

    def __init__(
        self, upstreams, *, port=None, certificate=None, key=None, prefix="", read_timeout=120
    ):
        super().__init__(port)
        self._upstreams = [urlsplit(url) for url in upstreams]
        self._certificate = certificate
        self._key = key or certificate
        self._prefix = prefix
        self._read_timeout = read_timeout

    @property
    def url(self):
        scheme = "wss" if self._certificate else "ws"
        return f"{scheme}://127.0.0.1:{self.port}{self._prefix}{self._upstreams[0].path}"

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        tls = f'ssl; ssl_certificate "{self._certificate}"; ssl_certificate_key "{self._key}";'
        configuration = _CONFIGURATION.format(
            temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
            servers=" ".join(f"server {one.netloc} max_fails=0;" for one in self._upstreams),
            port=self.port,
            tls=tls if self._certificate else ";",
            prefix=self._prefix,
            read_timeout=self._read_timeout,
        )
        (self.directory / "nginx.conf").write_text(configuration)
        return [find("nginx"), "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]

    def ready(self):
        return (self.directory / "nginx.pid").exists()  # written once it listens
