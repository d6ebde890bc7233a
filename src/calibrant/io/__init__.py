"""Files in and out. Nothing is imported here, so that the command line can list its options at once."""
