"""A guest's Landlock domain: read anywhere in the box's root, write in its own folders."""

import _struct
import os

from . import linux
from .linux import check

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_CHAR, MAKE_BLOCK, TRUNCATE, IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2
ASK_VERSION = RULE_PATH_BENEATH = 1
PATH_BENEATH = _struct.Struct("<Qi")

# The ruleset's attributes, and the rights beneath each folder.
Rules = tuple[bytes, list[tuple[bytes, int]]]


def rules(writable: tuple[bytes, ...]) -> Rules | None:
    """Return the rules that this kernel understands, or None if it cannot serve."""
    version = linux.syscall(linux.SYS_LANDLOCK_CREATE_RULESET, None, 0, ASK_VERSION)
    # Version 1 forbids every rename between folders, which ordinary code needs.
    if version < 2:
        return None
    every = (1 << {2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    scopes = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS if version >= 6 else 0
    return _struct.pack("<QQQ", every, 0, scopes), [
        (b"/", EXECUTE | READ_FILE | READ_DIR),
        (b"/dev", every & (WRITE_FILE | TRUNCATE | IOCTL_DEV)),
        *((folder, every & ~(MAKE_CHAR | MAKE_BLOCK)) for folder in writable),
    ]


def restrict(rules: Rules) -> None:
    attributes, folders = rules
    ruleset = check(linux.syscall(linux.SYS_LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0))
    for folder, rights in folders:
        fd = os.open(folder, os.O_PATH)
        rule = PATH_BENEATH.pack(rights, fd)
        check(linux.syscall(linux.SYS_LANDLOCK_ADD_RULE, ruleset, RULE_PATH_BENEATH, rule, 0))
        os.close(fd)
    check(linux.syscall(linux.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
