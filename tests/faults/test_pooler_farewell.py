"""When its server goes down, a pooler passes on the server's last error and adds its own."""

from contextlib import closing

import psycopg
import pytest

from support.proxy import Proxy


def fatal(sqlstate, message):
    fields = b"SFATAL\0C%b\0M%b\0\0" % (sqlstate, message)
    return b"E" + (len(fields) + 4).to_bytes(4) + fields


class DyingPooler(Proxy):
    """Answers `last_statement` with two errors, and hangs up."""

    last_statement = None

    def _pass_request(self, link, chunk):
        if self.last_statement and self.last_statement in chunk:
            link.client.sendall(
                fatal(b"57P01", b"terminating connection due to administrator command")
                + fatal(b"08P01", b"server conn crashed?")
            )
            link.cut()
        else:
            super()._pass_request(link, chunk)


@pytest.mark.parametrize("statement", [b"BEGIN", b"COMMIT"])
async def test_a_transaction_that_loses_its_pooler_raises_an_operational_error(
    make_app, database_url, statement
):
    with closing(DyingPooler(database_url)) as pooler:
        app = make_app(pooler.url)
        async with app.connect():
            pooler.last_statement = statement
            with pytest.raises(psycopg.OperationalError):
                async with app.transaction():
                    pass
