"""A program that runs a command in a new Linux network namespace, which has only loopback.

It is run as `python network_namespace.py CHANNEL COMMAND...`. Through the Unix socket whose
descriptor is CHANNEL it sends a UDP socket of the new namespace, and then it becomes the command.
With no arguments, its exit status says whether a namespace can be made.
"""

import ctypes
import os
import signal
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000  # from <sched.h>
SIOCSIFFLAGS, IFF_UP = 0x8914, 1  # from netdevice(7)


def enter_namespace() -> socket.socket:
    """Move this process to a new namespace, and return a UDP socket that belongs there."""
    import fcntl

    unshare, user, group = ctypes.CDLL(None, use_errno=True).unshare, os.geteuid(), os.getegid()
    if unshare(CLONE_NEWNET) != 0:
        # Without privileges, a process may do this only in a user namespace of its own.
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    udp_socket = socket.socket(type=socket.SOCK_DGRAM)
    fcntl.ioctl(udp_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return udp_socket


def main(arguments: list[str]) -> None:
    udp_socket = enter_namespace()
    if not arguments:
        return
    channel, *command = arguments
    with socket.socket(fileno=int(channel)) as parent:
        socket.send_fds(parent, [b"\0"], [udp_socket.fileno()])
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot start {command[0]}: {error.strerror}. Is it built for this system?")


if __name__ == "__main__":
    main(sys.argv[1:])
