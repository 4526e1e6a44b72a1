"""Model files: their format, their backups, and the saved colours of each detector."""
