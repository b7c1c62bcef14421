"""The target of an HTTP/1 request, which RFC 9112 lets a client write as a whole URL."""

import re

import h11

_ABSOLUTE = re.compile(rb"(?i:https?)://([^/?#@:][^/?#@]*)([/?].*)?")


def in_origin_form(request: h11.Request) -> h11.Request:
    """The request with a path for its target. The URL's host replaces the `Host` header."""
    target = request.target
    if target.startswith(b"/") or target == b"*" or request.method == b"CONNECT":
        return request
    if (url := _ABSOLUTE.fullmatch(target)) is None:
        raise ValueError("the target is neither a path nor an HTTP URL")
    host, rest = url.groups(b"")
    return h11.Request(
        method=request.method,
        target=rest if rest.startswith(b"/") else b"/" + rest,
        headers=[(b"host", host), *(header for header in request.headers if header[0] != b"host")],
        http_version=request.http_version,
    )
