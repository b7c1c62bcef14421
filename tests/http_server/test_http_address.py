import os
import socket

import pytest

from support.serving import get, hello, serving
from trioqueue.model.errors import StartupError
from trioqueue.model.settings import Settings
from trioqueue.runtime.http import listener


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("127.0.0.1:80", ("127.0.0.1", 80)),
        ("localhost:65535", ("localhost", 65535)),
        (":9000", ("0.0.0.0", 9000)),
        ("9000", ("0.0.0.0", 9000)),
        ("[::1]:9000", ("::1", 9000)),
    ],
)
def test_every_form_of_address_is_read(text, address):
    assert listener.parse_address(text, "listen_addr") == address


@pytest.mark.parametrize(
    "text", ["localhost", "a:", ":65536", ":-1", "::1:80", "http://a:80", "a b:80", ":\u0668"]
)
def test_a_bad_address_is_named_with_the_right_forms(text):
    with pytest.raises(StartupError, match=r"listen_addr is .* write HOST:PORT"):
        listener.open_listener(Settings(listen_addr=text))


@pytest.mark.parametrize(
    ("listen_addr", "port", "bound"),
    [
        (None, "", ("0.0.0.0", 8080)),
        (None, " 9000\r\n", ("0.0.0.0", 9000)),
        ("127.0.0.1:1234", "9000", ("127.0.0.1", 1234)),
    ],
)
def test_the_setting_beats_port_which_beats_the_default(monkeypatch, listen_addr, port, bound):
    asked = []
    monkeypatch.setattr(listener, "_bind", lambda *where: asked.append(where) or socket.socket())
    monkeypatch.setenv("PORT", port)
    listener.open_listener(Settings(listen_addr=listen_addr)).close()
    assert asked == [bound]


def test_a_bad_port_variable_is_named(monkeypatch):
    monkeypatch.setenv("PORT", "web")
    with pytest.raises(StartupError, match="PORT is 'web'"):
        listener.open_listener(Settings())


async def test_a_port_in_use_fails_the_start_before_the_lifespan_runs():
    scopes = []

    async def app(scope, receive, send):
        scopes.append(scope)

    async with serving(hello) as first:
        address = f"127.0.0.1:{first.address[1]}"
        with pytest.raises(StartupError, match=f"{address}.*already in use.*TRIOQUEUE_LISTEN_ADDR"):
            async with serving(app, listen_addr=address):
                pass
    assert scopes == []


async def test_a_port_can_be_taken_again_at_once():
    async with serving(hello) as first:
        await get(first)
    async with serving(hello, listen_addr=f"localhost:{first.address[1]}") as second:
        assert second.address == first.address
        assert await get(second) == (200, b"hello")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
async def test_ipv6_is_served():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with serving(hello, listen_addr="[::1]:0") as server:
        assert await get(server) == (200, b"hello")


async def test_an_inherited_socket_is_served_and_kept_from_children():
    descriptor = socket.create_server(("127.0.0.1", 0)).detach()
    os.set_inheritable(descriptor, True)
    async with serving(hello, listen_addr=f"fd://{descriptor}") as server:
        assert await get(server) == (200, b"hello")
        assert not os.get_inheritable(descriptor)


def test_a_descriptor_that_is_no_listener_is_refused_and_left_open(tmp_path):
    with socket.socket() as unbound, (tmp_path / "file").open("w") as file:
        for other in (unbound, file):
            with pytest.raises(StartupError, match=f"fd://{other.fileno()}"):
                listener.open_listener(Settings(listen_addr=f"fd://{other.fileno()}"))
            os.fstat(other.fileno())


def test_a_listener_can_refuse_newcomers_and_keep_its_queue():
    settings = Settings(listen_addr="127.0.0.1:0")
    with (
        listener.open_listener(settings) as server,
        socket.create_connection(server.getsockname()) as queued,
    ):
        assert not listener.refuse_new_connections(server, Settings(listen_addr="fd://3"))
        if not listener.refuse_new_connections(server, settings):
            pytest.skip("this needs Linux 5.7")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(server.getsockname())
        server.setblocking(True)
        with server.accept()[0] as accepted:
            queued.send(b"x")
            assert accepted.recv(1) == b"x"
