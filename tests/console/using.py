"""What a person does in the console, for its tests."""

from playwright.async_api import expect

HUGE = 2**63 - 1  # No float has this value.
MARKUP = '<b class="made">bold</b>'


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def questions(page):
    return page.get_by_role("form", name="Question")


def status(page):
    return page.locator(".heading .pill")


def connection(page):
    return page.get_by_role("status", name="Connection")


async def download(page, control):
    async with page.expect_download() as started:
        await control.click()
    file = await started.value
    return file.suggested_filename, (await file.path()).read_bytes()


async def find(page, text):
    await page.get_by_label("Find a job").fill(text)
    await page.keyboard.press("Enter")


async def expect_error(control, text):
    await expect(control).to_have_attribute("aria-invalid", "true")
    notes = control.page.locator("#" + await control.get_attribute("aria-describedby"))
    await expect(notes).to_contain_text(text)


async def middle_of(control):
    await expect(control).to_be_enabled()
    box = await control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Relay:
    """It stands between the page and the runtime from the page's next connection on."""

    def __init__(self):
        self.sent = []
        self.hold = None  # A frame from the page that has this text waits for `release`.
        self.lose = None  # The next frame to the page that has this text closes the link instead.
        self._held = []

    async def attach(self, page):
        await page.route_web_socket("**/arcp", self._connect)
        return self

    def _connect(self, socket):
        runtime = socket.connect_to_server()

        def to_runtime(frame):
            self.sent.append(frame)
            if self.hold and self.hold in frame:
                self._held.append((runtime, frame))
            else:
                runtime.send(frame)

        async def to_page(frame):
            if self.lose and self.lose in frame:
                self.lose = None
                await socket.close()
            else:
                socket.send(frame)

        socket.on_message(to_runtime)
        runtime.on_message(to_page)

    def count(self, text):
        return sum(text in frame for frame in self.sent)

    def release(self):
        self.hold = None
        for runtime, frame in self._held:
            runtime.send(frame)
