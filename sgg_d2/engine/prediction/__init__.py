"""Predicting with a trained model: from Python, and on many files."""
