"""The analysis, from sources to results and tables."""
