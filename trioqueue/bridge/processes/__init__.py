"""Child processes: starting and ending them, and what crosses between them and their parent."""
