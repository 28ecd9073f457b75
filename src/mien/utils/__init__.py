"""General-purpose modules with no dependency on face analysis."""
