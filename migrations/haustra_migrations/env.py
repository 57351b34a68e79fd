"""Run by Alembic, on the connection and in the transaction that `upgrade` hands it."""

from alembic import context

from haustra.db.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
context.run_migrations()
