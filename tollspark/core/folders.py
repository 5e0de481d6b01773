"""Names of folders that more than one layer must recognise."""

PURGES = "_purges"
"""The records of purges, in an output or ingested folder."""
STAGING = "_staging"
"""The scratch folder of an ingest in progress."""
