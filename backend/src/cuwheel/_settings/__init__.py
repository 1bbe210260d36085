"""Describe, read and check the settings."""
