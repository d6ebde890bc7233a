"""Files that are too large to hold, as pieces that go through the same reader one at a time."""
