"""From the tables of 0.1.0 to those of the next release."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
