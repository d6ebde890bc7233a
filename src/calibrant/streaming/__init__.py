"""Reports on any number of rows, from running totals."""
