"""Running a trained model on prepared records."""
