"""Rewrites the arguments that a message names as the command line's flags."""

import re

_FLAGS = {"settings": "set"}
_ARGUMENT = re.compile(r"`([a-z][a-z_]*)=([^`]*)`")


def with_flags(message: str) -> str:
    """`bands="3,2,1"` becomes --bands 3,2,1, and `overwrite=True` or `overwrite=` becomes --overwrite."""

    def flag(found: re.Match[str]) -> str:
        name, value = found.groups()
        value = "" if value == "True" else re.sub(r'[{}()"\s]', "", value.replace('":', '"='))
        return f"--{_FLAGS.get(name, name).replace('_', '-')} {value}".rstrip()

    return _ARGUMENT.sub(flag, message)
