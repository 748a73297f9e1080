"""The per-node records in `status.record.nodes`, one module for each format version."""
