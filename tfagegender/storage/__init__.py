"""Data, run and model directories. No other code deletes or replaces a file."""
