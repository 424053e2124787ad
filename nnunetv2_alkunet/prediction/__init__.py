"""Trained models, batched sliding windows and ensembles."""
