"""Scans and detections: predictions that become rows only once they are matched with a second set of files."""
