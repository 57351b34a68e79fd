"""Frames that show one scene under two patients. They are flagged for review, and never moved."""

from haustra.misfiles.flags import Misfile, dismiss, open_misfiles

__all__ = ["Misfile", "dismiss", "open_misfiles"]
