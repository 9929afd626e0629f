"""`pdn.signoff`, its result and its file."""
