"""Runs a plan and judges result folders: the one layer that knows every part."""
