"""A sign-off against another, or against a bench capture."""
