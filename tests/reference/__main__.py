"""Write docs/reference.md."""

from tests.reference.page import PAGE, render
from tests.reference.surface import load

PAGE.write_text(render(load()), encoding="utf-8")
