"""Turns the configured address into a listening socket."""

import errno
import os
import re
import socket
import sys

from trioqueue.bridge.processes.forks import close_in_forks
from trioqueue.model.errors import StartupError
from trioqueue.model.settings import Settings

BACKLOG = 2048
# How long the handshakes that are under way get to finish, once new ones are being refused.
HANDSHAKE_SECONDS = 0.01

_DEFAULT_PORT = "8080"
_EVERY_HOST = "0.0.0.0"
_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\s\]]+)\]|(?P<host>[^\s:/\[\]]*)):)?(?P<port>[0-9]{1,5})")
_INHERITED = re.compile(r"fd://([0-9]{1,9})")
_SO_BINDTOIFINDEX, _NO_SUCH_INTERFACE = 62, 2**31 - 1
_REMEDIES = {
    errno.EADDRINUSE: "stop the process that has the port, or choose another",
    errno.EACCES: "choose a port from 1024 up",
}


def open_listener(settings: Settings) -> socket.socket:
    """A non-blocking socket that listens on `listen_addr`, else on `$PORT`, else on 8080."""
    source, address = "listen_addr", settings.listen_addr
    if address is None:
        source, address = "PORT", os.environ.get("PORT", "").strip() or _DEFAULT_PORT
    try:
        if inherited := _INHERITED.fullmatch(address):
            listener = _adopt(int(inherited[1]))
        else:
            listener = _bind(*parse_address(address, source))
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        remedy = _REMEDIES.get(number, "choose an address of this machine")
        raise StartupError(
            f"cannot listen for HTTP on {address!r}: {reason}; {remedy} with TRIOQUEUE_LISTEN_ADDR"
        ) from None
    listener.setblocking(False)
    close_in_forks(listener)
    return listener


def refuse_new_connections(listener: socket.socket, settings: Settings) -> bool:
    """Make the kernel refuse new clients but keep its queue, and say whether that was possible.

    Closing resets whatever has joined the queue since the last `accept`. Linux can be kept from
    adding to it, by tying the listener to an interface on which nothing arrives.
    """
    is_shared = _INHERITED.fullmatch(settings.listen_addr or "") is not None
    if is_shared or sys.platform != "linux":
        return False
    try:
        listener.setsockopt(socket.SOL_SOCKET, _SO_BINDTOIFINDEX, _NO_SUCH_INTERFACE)
    except OSError:  # before Linux 5.7, or in a sandbox
        return False
    return True


def parse_address(address: str, source: str) -> tuple[str, int]:
    parts = _ADDRESS.fullmatch(address)
    if parts is None or int(parts["port"]) > 65535:
        raise StartupError(
            f"{source} is {address!r}, which is not an address to listen on; write HOST:PORT, "
            "[IPV6]:PORT, :PORT or PORT, with a port from 0 to 65535"
        )
    return parts["v6"] or parts["host"] or _EVERY_HOST, int(parts["port"])


def _bind(host: str, port: int) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # A name with both kinds of address, such as localhost, takes the IPv4 one.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    both = host == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=both)


def _adopt(descriptor: int) -> socket.socket:
    listener = socket.socket(fileno=descriptor)
    is_tcp = listener.type == socket.SOCK_STREAM and listener.family in (
        socket.AF_INET,
        socket.AF_INET6,
    )
    if not is_tcp or listener.getsockname()[1] == 0:
        listener.detach()
        raise StartupError(f"cannot listen for HTTP on fd://{descriptor}: not a bound TCP socket")
    # A child that a handler starts must not keep the port open.
    listener.set_inheritable(False)
    listener.listen(BACKLOG)
    return listener
