"""The processes of `trioqueue run`.

    supervisor ── guardian ── worker ── whatever handlers start
               └─ guardian ── worker ── ...

The supervisor passes signals on, and judges and replaces workers. Each guardian ends its worker if
the supervisor dies, and everything under the worker once that has ended. So whichever of the three
is killed, another clears up. One socket joins each guardian and worker to the supervisor.

`launch`, `channel` and `guardian` run before a worker can begin to import, so they import little.
"""
