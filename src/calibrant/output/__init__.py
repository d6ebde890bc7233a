"""`Document`, its writers and the canvas. Nothing here knows any result."""
