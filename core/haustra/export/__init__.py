"""Research exports: de-identified data sets that can leave the hospital.

Only what deleting, merging and correcting must call is named here, as the rest is slow to import.
"""

from haustra.export.opt_outs import before_renaming
from haustra.export.withdrawal import sweep, withdraw

__all__ = ["before_renaming", "sweep", "withdraw"]
