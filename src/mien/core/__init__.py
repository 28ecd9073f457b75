"""Types and definitions that every layer shares."""
