"""All that a wheel needs to know of PyTorch, from one installation to a whole release."""
