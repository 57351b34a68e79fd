"""The audit trail: who did what, to which studies."""
