"""Other people's text, made safe to show."""

import re

# A spreadsheet runs a cell that starts so.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Control characters but the tab and the new line, and the two that reverse the direction of what follows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")


def visible(text: str) -> str:
    r"""The characters that a terminal would obey are spelled out, as in `\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
