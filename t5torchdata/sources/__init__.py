"""Paths, formats, and blocks of documents."""
