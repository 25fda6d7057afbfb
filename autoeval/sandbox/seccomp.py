"""A filter of the system calls that reach past a sandbox's namespaces, or past its caps."""

import errno
import platform
import struct

MACHINES = ("x86_64", "aarch64")  # the order of each pair of numbers below

_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_SOCKET = (41, 198)
_REFUSED = {
    # The user's kernel keyrings are inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Memory that belongs to no process, and so would not be counted.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # Ways around this filter, and large parts of the kernel that no answer needs.
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
# Those that a network namespace confines. A virtual machine's socket to its host is not one.
_FAMILIES = (1, 2, 10, 16)  # Linux's numbers for Unix sockets, IPv4, IPv6 and netlink
_X32 = 0x40000000  # a second numbering of x86-64's calls starts here

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)  # so that libraries fall back


def call_filter() -> bytes:
    """Classic BPF. A step is its operation, the steps to skip if true and if false, and a value."""
    machine = MACHINES.index(platform.machine())
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE[machine]), _REFUSE]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _X32), _REFUSE]
    for numbers in _REFUSED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[machine]), _REFUSE]
    steps += [(_IF_EQUAL, 1, 0, _SOCKET[machine]), _ALLOW, (_LOAD, 0, 0, _FIRST_ARGUMENT_AT)]
    for family in _FAMILIES:
        steps += [(_IF_EQUAL, 0, 1, family), _ALLOW]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _REFUSE])
