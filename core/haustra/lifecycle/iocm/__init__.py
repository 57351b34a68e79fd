"""Rejection notes (IHE IOCM), which take images out of every answer.

A rejected object has no row in `instances`, so no query needs to know of notes. Its file is kept,
and listed in `withheld`, until an admin undoes the note or erases what it holds.
"""
