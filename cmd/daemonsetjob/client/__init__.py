"""What the commands ask of a cluster. Nothing here prints."""
