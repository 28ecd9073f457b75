"""Decoding and encoding of images and video."""
