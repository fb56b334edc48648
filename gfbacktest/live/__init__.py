"""From signals to a real account: orders in whole shares, the signal log, and tracking."""
