"""Finds and removes the objects that no row needs, and checks the ones that rows do need."""
