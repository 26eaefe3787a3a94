"""Grids of trainings, and the tables that compare them."""
