"""Rules that end a loop."""
