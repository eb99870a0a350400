"""The anchors that GitHub gives to a page's headings."""

import re
from collections import Counter


def anchors(page):
    """Each heading's anchor. A second heading that would get the same one is numbered."""
    seen, found = Counter(), {}
    prose = re.sub(r"^```.*?^```", "", page, flags=re.MULTILINE | re.DOTALL)
    for heading in re.findall(r"^#+ (.*)", prose, re.MULTILINE):
        stem = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.setdefault(heading.replace("\\", ""), f"{stem}-{seen[stem]}" if seen[stem] else stem)
        seen[stem] += 1
    return found
