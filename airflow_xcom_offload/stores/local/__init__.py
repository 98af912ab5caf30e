"""Local disk and shared volumes."""
