"""Readers for labelled images, with validation, deduplication and splitting."""
