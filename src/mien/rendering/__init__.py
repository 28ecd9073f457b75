"""Textured meshes as images."""
