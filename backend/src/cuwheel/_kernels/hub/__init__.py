"""Export kernels as a source project for Hugging Face's kernel builder."""
