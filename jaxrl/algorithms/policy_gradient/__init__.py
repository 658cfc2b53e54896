"""On-policy methods that follow the gradient of the expected return."""
