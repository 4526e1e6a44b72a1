"""Scripts that refit and evaluate the detector's classifier. This package is not installed."""
