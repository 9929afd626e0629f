"""What every analysis shares: reading arguments, recording inputs, and saving results."""
