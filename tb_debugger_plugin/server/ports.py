"""Finds out whether the side port can be had, before gRPC tries."""

import errno
import os
import socket

# Errors that mean "this machine has no such address", as with ::1 where IPv6 is off.
_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class PortError(Exception):
    """The side port cannot be listened on. The message is one line, for the user."""

    def __init__(self, host: str, port: int, cause: str) -> None:
        super().__init__(f"the debugger cannot listen on port {port} of {host}: {cause}")


def check_port(host: str, port: int, flag: str) -> None:
    """gRPC is content with any one of a host's addresses, and clients might reach another."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise PortError(host, port, f"the host is unknown ({error})") from None
    usable = False
    for family, kind, _, _, address in addresses:
        try:
            with socket.socket(family, kind) as listener:
                if os.name != "nt":
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(address)
            usable = True
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                advice = f"it is in use. Choose another {flag}, or 0 for a free one"
                raise PortError(host, port, advice) from None
            if error.errno not in _NO_SUCH_ADDRESS:
                raise PortError(host, port, error.strerror or str(error)) from None
    if not usable:
        raise PortError(host, port, "this machine has no such address")
