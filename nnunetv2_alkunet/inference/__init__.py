"""Batched prediction and ensembles."""
