"""Opening the archive for a command."""

from haustra.archive import Archive
from haustra.errors import NotFoundError
from haustra.settings import Settings
from haustra_migrations import upgrade


def open_archive(settings: Settings) -> Archive:
    """Create the archive, or bring it up to date, if need be."""
    archive = Archive(settings)
    upgrade(archive.database)
    return archive


def open_existing(settings: Settings) -> Archive:
    """For commands whose success on a new, empty archive would hide a wrong setting."""
    if not (settings.data / "objects").exists():
        raise NotFoundError(f"There is no archive in {settings.data}. Check HAUSTRA_DATA")
    archive = open_archive(settings)
    archive.require_folder()
    return archive
