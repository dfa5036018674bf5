"""Users' text, made safe to show."""

import re

# Control characters, and those that turn the direction of the text around them.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """With an escape in place of each character that a terminal would obey."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)
