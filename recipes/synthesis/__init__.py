"""Synthetic training faces: renders of a 3D head model, and reenacted photos."""
