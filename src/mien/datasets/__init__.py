"""Labeled datasets: sample records, face caches and one reader for each dataset."""
