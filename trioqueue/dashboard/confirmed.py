"""The jobs that a confirmation page counted, as they travel in its form.

No process remembers them, so any may serve the answer. They need no signature: whoever may send
the form may change any job.
"""

import base64
import zlib
from contextlib import aclosing
from itertools import accumulate, pairwise
from typing import Annotated
from urllib.parse import parse_qs

import msgspec
from starlette.requests import ClientDisconnect, Request

from trioqueue import InvalidJob, State, bulk
from trioqueue.bridge.loops import in_thread

MOST_JOBS = 2_000_000
# Both leave room for that many jobs with a billion ids between each two.
_LONGEST_FORM = 16 * 2**20
_LONGEST_JSON = 24 * 2**20

_Gaps = dict[State, list[Annotated[int, msgspec.Meta(ge=1)]]]


def pack(counted: bulk.Counted) -> str:
    """Keeps the gaps between ids, which compress to almost nothing where they are regular."""
    gaps = {state: [b - a for a, b in pairwise([0, *ids])] for state, ids in counted.items()}
    return base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(gaps))).decode()


async def read(request: Request) -> bulk.Counted:
    """What `pack` made, from the form's field `jobs`."""
    body = bytearray()
    try:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > _LONGEST_FORM:
                    raise InvalidJob("the form is over 16 MiB; narrow the filter, and try again")
    except ClientDisconnect:
        raise _unreadable() from None
    return await in_thread(lambda: _unpack(body))


def _unpack(body: bytearray) -> bulk.Counted:
    inflater = zlib.decompressobj()
    try:
        [packed] = parse_qs(body.decode(), max_num_fields=10)["jobs"]
        text = inflater.decompress(base64.urlsafe_b64decode(packed), _LONGEST_JSON)
        gaps = msgspec.json.decode(text, type=_Gaps)
    except KeyError, ValueError, zlib.error, msgspec.DecodeError:
        raise _unreadable() from None
    if (
        not inflater.eof
        or bulk.total(gaps) > MOST_JOBS
        or max(map(sum, gaps.values()), default=0) >= 2**63
    ):
        raise _unreadable()
    return {state: list(accumulate(each)) for state, each in gaps.items()}


def _unreadable() -> InvalidJob:
    return InvalidJob("the form does not say which jobs were counted; go back, and confirm again")
