"""Each command's work on files of any size: what is read whole, what in pieces, and what is written."""
