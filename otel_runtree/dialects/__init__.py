"""What a span means."""
