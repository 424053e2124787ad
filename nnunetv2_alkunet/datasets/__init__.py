"""nnU-Net's folders and the small files in them: descriptions, patients, folds, training records. Imports no torch."""
