"""Opening the archive for a command."""

from haustra.archive import Archive
from haustra.settings import Settings
from haustra_migrations import upgrade


def open_archive(settings: Settings) -> Archive:
    """Create the archive, or bring it up to date, if need be."""
    archive = Archive(settings)
    upgrade(archive.database)
    return archive
