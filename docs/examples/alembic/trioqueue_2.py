"""Upgrade trioqueue's schema to version 2.

The SQL beside this file is from `trioqueue migrate --sql --from 1 > trioqueue_2.sql`.
"""

from pathlib import Path

from alembic import op

revision = "trioqueue_2"
down_revision = None  # your latest revision


def upgrade() -> None:
    script = Path(__file__).with_suffix(".sql").read_text("utf-8")
    # Each statement commits alone, so that no lock is held while the next one waits.
    with op.get_context().autocommit_block():
        for statement in script.split("-- statement\n")[1:]:
            op.execute(statement.replace(":", r"\:"))  # or SQLAlchemy reads `:name` as a parameter


def downgrade() -> None:
    """Nothing to undo: the release before works on the upgraded schema."""
