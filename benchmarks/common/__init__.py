"""What the scripts that measure and those that fit have in common."""
