"""Fit the model to benchmark logs and to measured training steps."""
