"""Frozen records and closed sets. Imports nothing from the other layers."""
