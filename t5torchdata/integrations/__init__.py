"""Glue for training frameworks."""
