"""`run` for the systems that have no event loop. Django refuses to query under one."""


def run(function, *args):
    try:
        function(*args).send(None)
    except StopIteration as finished:
        return finished.value
    raise RuntimeError("a role for a system with no event loop cannot wait")
