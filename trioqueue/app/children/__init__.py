"""How a child process, which runs handlers with `runner="process"`, comes by the app."""
