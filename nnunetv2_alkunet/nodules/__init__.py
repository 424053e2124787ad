"""Outlining and measuring nodules, in memory. Nothing here imports torch or writes a file."""
