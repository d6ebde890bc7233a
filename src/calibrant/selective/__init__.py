"""When to abstain: risk and coverage, and thresholds with a guarantee."""
