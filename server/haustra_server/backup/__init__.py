"""Backing up, restoring, and moving an embedded archive to PostgreSQL.

A backup holds its rows as an SQLite file, whichever database they came from.
"""
