"""Faces, ears, and the one crop policy that prepare and predict share."""
