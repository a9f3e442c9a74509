"""Finds and reads the config, and turns it into a plan."""
