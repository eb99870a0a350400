"""A user's own page, on another origin than the runtime's, which imports client.js."""

from http.server import BaseHTTPRequestHandler

import pytest

from tests.console.chromium import page_url
from tests.hosting.web import web_server
from tests.support.waiting import soon

_HELPERS = """async (root) => {
  Object.assign(window, await import(`${root}client.js`));
  window.all = (iterator) => Array.fromAsync(iterator);
  window.first = async (job, kind) => {
    for await (const event of job.events()) if (event.kind === kind) return event;
  };
  window.failure = (promise) => promise.then(
    (value) => { throw new Error(`it gave ${value}`); },
    (error) => {
      if (!(error instanceof ARCPError)) throw error;
      return { ...error, message: error.message };
    },
  );
}"""


class OwnPage:
    """`await own(body, a=1)` runs an async function's body. What it assigns stays as a global."""

    def __init__(self, page):
        self.page = page
        self.html = "<!doctype html><link rel=icon href='data:,'>"
        self.origin = None

    async def open(self, runtime_url, options="{}"):
        """With `options`, it connects too, as `session`."""
        await self.page.goto(self.origin)
        await soon(self.page.evaluate(_HELPERS, page_url(runtime_url)))
        if options is not None:
            await self(f"session = await connect({options})")

    async def __call__(self, body, **arguments):
        function = f"async ({{ {', '.join(arguments)} }}) => {{ {body} }}"
        return await soon(self.page.evaluate(function, arguments), 60)


@pytest.fixture
def own(page):
    made = OwnPage(page)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(made.html.encode())

        def log_message(self, *_):
            pass

    with web_server(Handler) as made.origin:
        yield made
