"""Auditing files against rows, and rows against the index, while the archive is in use.

Whatever looks wrong is looked at again in a way that objects on their way in or out cannot fool.
"""
