"""PyTorch in a release: which releases a wheel holds, their headers, and its trials."""
