"""Video input and output, shot detection and face tracking."""
